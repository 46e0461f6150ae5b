"""What offloading promises: python offload_test.py MESHC, with gpusim on the library path."""

import itertools
import math
import tempfile
import unittest
from pathlib import Path

from fit_test import EXAMPLES, HERE, elements, meshc, plan

TRAIN, ONE_MATRIX, SAVED = (HERE / f"host/{name}.hlo" for name in ("train", "one_matrix", "saved"))
LLAMA = EXAMPLES / "llama_70b_train.hlo"
GIB = 2**30
HOST = "--host-limit", GIB
ALL_HOST = "--host-limit", 100 * GIB


def smallest(module, *flags, target="cpu"):
    return plan(module, 0, "--advise=never", *flags, target=target, status=3)


def on_host(report, role):
    return [buffer for buffer in report["buffers"] if buffer["host_role"] == role]


class Offload(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def outputs(self, module, *flags):
        path = self.folder / "outputs.safetensors"
        done = meshc("run", module, "--inputs=random", "--repeat=2", "--outputs", path, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return path.read_bytes()

    def test_no_bit_changes(self):
        exact = "--moves=recompute,offload,overlap"
        cases = [(TRAIN, "--moves=all"), (TRAIN, "--moves=offload"), (ONE_MATRIX, "--moves=all")]
        cases += [(HERE / "layers.hlo", exact), (HERE / "scan.hlo", exact)]
        for module, moves in cases:
            for target in "cpu", "a100":
                with self.subTest(module=module.name, moves=moves, target=target):
                    found = smallest(module, moves, *HOST, target=target)
                    self.assertGreater(found["to_device_bytes"], 0)
                    limited = "--hbm-limit", found["peak_bytes"], moves, *HOST
                    self.assertEqual(
                        self.outputs(module, "--target", target, *limited),
                        self.outputs(module, "--target", target),
                    )

    def test_large_arrays_stream_and_replace_their_arguments(self):
        for module, count in (TRAIN, 8 * 64 * 64), (ONE_MATRIX, 87 * 256):
            found = smallest(module, *HOST)
            held = [buffer for buffer in found["buffers"] if buffer["space"] != "host"]
            self.assertLessEqual(max(elements(buffer["shape"]) for buffer in held), count // 4)
        self.assertEqual((found["host_arena_bytes"], found["to_host_bytes"]), (0, 4 * count))

    def test_a_table_streams_through_a_dot_and_top_k(self):
        module, limit = HERE / "host/search.hlo", "1.5MiB"
        self.assertEqual(self.outputs(module, "--hbm-limit", limit, *HOST), self.outputs(module))

    def test_the_host_limit_holds_and_the_figures_add_up(self):
        plain = smallest(LLAMA, target="h100")
        self.assertEqual(plain["host_bytes"], 0)
        for limit in GIB, 5 * GIB, 12 * GIB:
            found = smallest(LLAMA, "--host-limit", limit, target="h100")
            self.assertTrue(0 < found["host_bytes"] <= limit)
            self.assertLess(found["peak_bytes"], plain["peak_bytes"])
            moved = sum(buffer["bytes"] for buffer in on_host(found, "argument"))
            self.assertEqual(found["argument_bytes"] + moved, plain["argument_bytes"])
            self.assertEqual(found["host_bytes"], moved + found["host_arena_bytes"])
            self.assertEqual(len(found["host_arguments"]), len(on_host(found, "argument")))
            stored = sum(step["to_host_bytes"] * step["trips"] for step in found["schedule"])
            self.assertEqual(stored, found["to_host_bytes"])

    def test_limits_keep_their_promises(self):
        free = plan(LLAMA, "none", *ALL_HOST, target="h100")
        self.assertEqual(free["host_bytes"], 0)
        least = plan(LLAMA, "min", *ALL_HOST, target="h100")
        self.assertLessEqual(least["step_nanoseconds"], 1.5 * free["step_nanoseconds"] + 1)
        low, high, fastest = least["peak_bytes"], free["peak_bytes"], math.inf
        for limit in (low + (high - low) * i // 6 for i in range(7)):
            found = plan(LLAMA, limit, *ALL_HOST, target="h100")
            self.assertLessEqual(found["peak_bytes"], limit)
            self.assertLessEqual(found["step_nanoseconds"], 1.01 * fastest)
            fastest = min(fastest, found["step_nanoseconds"])

    def test_a_host_limit_costs_no_time(self):
        limit = plan(LLAMA, "min", target="h100")["peak_bytes"]
        without, granted = (plan(LLAMA, limit, *flags, target="h100") for flags in ((), ALL_HOST))
        self.assertLessEqual(granted["step_nanoseconds"], without["step_nanoseconds"])

    def test_state_leaves_before_weights(self):
        def share_of_weights(limit):
            moved = on_host(plan(LLAMA, limit, *ALL_HOST, target="h100"), "argument")
            weights = sum(buffer["bytes"] for buffer in moved if buffer["kind"] == "weights")
            return weights / sum(buffer["bytes"] for buffer in moved)

        self.assertLess(share_of_weights(16 * GIB), 0.02)
        self.assertGreater(share_of_weights(3 * GIB), 0.3)

    def test_copies_hide_behind_kernels(self):
        flags = "--moves=offload", *ALL_HOST
        serial = plan(LLAMA, 12 * GIB, *flags, target="h100")
        hidden = plan(LLAMA, 12 * GIB, *flags, "--moves=offload,overlap", target="h100")
        steps = [step["op"] for step in hidden["schedule"]]
        for op in "copy-to-host", "copy-to-device":
            self.assertIn((op, "dot"), set(itertools.pairwise(steps)))
        self.assertLess(hidden["exposed_nanoseconds"], serial["exposed_nanoseconds"])

    def test_an_even_boundary_stays_on_the_device(self):
        found = smallest(TRAIN, "--boundary=even", *HOST)
        self.assertEqual((found["host_arguments"], found["host_results"]), ([], []))
        self.assertGreater(found["host_arena_bytes"], 0)
        self.assertEqual(smallest(TRAIN, "--moves=recompute,chunk", *HOST)["host_bytes"], 0)

    def test_another_executable_says_where_arguments_lie(self):
        model = self.folder / "model.mexe"
        meshc("compile", TRAIN, "-o", model)
        self.assertEqual(smallest(TRAIN, "--shardings-from", model, *HOST)["host_arguments"], [])
        first = smallest(TRAIN, *HOST)
        meshc("compile", TRAIN, "--hbm-limit", first["peak_bytes"], *HOST, "-o", model)
        second = plan(TRAIN, "none", "--shardings-from", model)
        for field in "host_arguments", "host_results":
            self.assertEqual(second[field], first[field])
        self.assertEqual(self.outputs(TRAIN, "--shardings-from", model), self.outputs(TRAIN))

    def test_what_the_program_puts_on_the_host_counts_toward_a_limit(self):
        stack = 4 * 8 * 8 * 64
        found = plan(SAVED, "none")
        self.assertEqual((found["host_bytes"], found["to_device_bytes"]), (stack, stack))
        self.assertLess(found["peak_bytes"], stack)
        self.assertEqual(meshc("report", SAVED, "--host-limit", stack).returncode, 0)
        done = meshc("report", SAVED, "--host-limit", stack - 1)
        self.assertEqual(done.returncode, 3)
        self.assertIn("over the host limit", done.stderr)


if __name__ == "__main__":
    unittest.main()
