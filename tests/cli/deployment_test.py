"""Checkpoints, standalone programs, profiles and executables that cannot run here."""

import json
import os
import shutil
import struct
import subprocess
import unittest

from cli_test import ACCUMULATE, MATMUL, TINY, Case, losses, pack, unpack

MIB = 2**20

# The names that JAX gives to the leaves of a parameter.
NAMED = ACCUMULATE.replace('"total"', "\"params['h'][0]['total']\"").replace(
    '"step"', "\"params['h'][0]['step']\""
)

PINNED = ACCUMULATE.replace("total = f32[3]", "total = f32[3]{0:S(5)}").replace(
    "out = (f32[3]", "out = (f32[3]{0:S(5)}"
)

# Split by columns, so that each device's part is spread over the whole file.
LARGE = """
HloModule large, input_output_alias={ {}: (0, {}, may-alias) }, num_partitions=4
ENTRY main {
  x = f32[4096,8192] parameter(0), sharding={devices=[1,4]<=[4]}
  ROOT y = f32[4096,8192] negate(x), sharding={devices=[1,4]<=[4]}
}
"""


class Checkpoints(Case):
    def setUp(self) -> None:
        super().setUp()
        self.write("named.hlo", NAMED.encode())
        (self.folder / "a model").mkdir()
        self.write("a model/one.safetensors", pack(**{"h.0.total": [1, 1, 1]}))
        self.write("a model/two.safetensors", pack(**{"h.0.step": [1, 2, 3]}))
        self.parts = {"h.0.total": "one.safetensors", "h.0.step": "two.safetensors"}

    def write_index(self, parts: dict[str, object], start: bytes = b"") -> None:
        index = json.dumps({"metadata": {"total_size": 24}, "weight_map": parts}, indent=2)
        self.write("a model/model.safetensors.index.json", start + index.encode())

    def load(self, path: str, status: int = 0, says: str = "") -> list[float]:
        return losses(self.meshc("run", "named.hlo", "--inputs", path, status=status, says=says))

    def test_an_index_or_its_folder_stands_for_its_files(self) -> None:
        self.write_index(self.parts | {"unused": "not downloaded"}, start=b"\xef\xbb\xbf")
        self.assertEqual(self.load("a model/model.safetensors.index.json"), [9])
        self.assertEqual(self.load("a model"), [9])

    def test_a_folder_may_have_one_file(self) -> None:
        both = pack(**{"h.0.total": [0, 0, 0], "params.h.0.step": [1, 2, 3]})
        self.write("a model/model.safetensors", both)
        self.assertEqual(self.load("a model"), [6])

    def test_a_faulty_index_is_explained(self) -> None:
        for says, part in {
            "cannot read a model/absent": "absent",
            "lacks tensor h.0.step, though its index lists it there": "one.safetensors",
            "needs the name of a file in this folder": "../in",
            "h.0.step needs the name": 7,
        }.items():
            with self.subTest(says):
                self.write_index(self.parts | {"h.0.step": part})
                self.load("a model", status=1, says=says)
        self.write("config.json", b'{"n_layer": 12}')
        self.load("config.json", status=1, says="JSON without a weight_map")

    def test_a_wrong_name_is_shown_beside_the_nearest(self) -> None:
        tensors = {"h.0.total": [0, 0, 0], "h.0.bias": [1], "transformer.h.0.step": [1, 2, 3]}
        self.write("bad", pack(**tensors))
        says = (
            "arg1 (params['h'][0]['step'], f32[3]) has no value\n  of the 2 stored tensors that "
            "match no argument, the nearest is transformer.h.0.step, f32[3] in bad"
        )
        self.load("bad", status=1, says=says)

    def test_arguments_that_are_left_to_chance_can_be_listed(self) -> None:
        self.write("bad", pack(**{"h.0.total": [0, 0, 0], "h.0.stop": [1, 2, 3]}))
        run = "run", "named.hlo", "--inputs", "bad", "--inputs", "random", "-v"
        self.meshc(*run, says="no file has params['h'][0]['step'], so it is random")

    def test_files_that_cannot_be_made_are_refused_before_the_first_step(self) -> None:
        run = "run", "accumulate.hlo", "--inputs", "in"
        for option in "--outputs", "--profile":
            for path in "absent/out", "a model", "in/out":
                steps = self.meshc(*run, option, path, status=1, says=f"cannot write {path}: ")
                self.assertEqual(steps, b"")
        self.meshc(*run, "--outputs=x", "--profile=x", status=2, says="only one output can be x")

    def test_a_wrong_type_is_shown_beside_the_right_one(self) -> None:
        self.write("bad", self.read("in").replace(b"F32", b"I32"))
        self.load("bad", status=1, says="arg0 is s32[3], but the program takes arg0 (params")

    def test_outputs_resume_on_another_mesh(self) -> None:
        train = "run", TINY, "--inputs", "random"
        expected = losses(self.meshc(*train, "--repeat", 4))[2:]
        self.meshc(*train, "--repeat", 2, "--outputs", "half")
        resumed = self.meshc(*train, "--inputs", "half", "--repeat", 2, "--mesh", "fsdp=3,model=1")
        for loss, other in zip(losses(resumed), expected, strict=True):
            self.assertAlmostEqual(loss, other, delta=1e-3)

    def peak_bytes(self, *arguments: str) -> int:
        process = subprocess.Popen([os.environ["MESHC"], *arguments], cwd=self.folder)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        self.assertEqual(process.returncode, 0)
        return usage.ru_maxrss * 1024

    def test_no_whole_tensor_is_held_beside_its_shards(self) -> None:
        self.meshc("compile", "-", "-o", "large.mexe", stdin=LARGE.encode())
        run = "run", "large.mexe", "--inputs"
        shards_alone = self.peak_bytes(*run, "random")
        self.assertLess(self.peak_bytes(*run, "random", "--outputs", "a"), shards_alone + 32 * MIB)
        self.assertLess(self.peak_bytes(*run, "a"), shards_alone + 32 * MIB)


class Standalone(Case):
    def setUp(self) -> None:
        super().setUp()
        self.meshc("compile", "accumulate.hlo", "--standalone", "-o", "program", PATH="")

    def program(self, *arguments: str, status: int = 0) -> bytes:
        done = subprocess.run(
            ["./program", *arguments], cwd=self.folder, env={}, capture_output=True, check=False
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr if status else done.stdout

    def test_it_runs_as_meshc_would(self) -> None:
        (self.folder / "accumulate.hlo").unlink()
        output = self.program("--inputs", "in", "--repeat", "2", "--outputs", "out")
        self.assertEqual(losses(output), [6, 12])
        self.assertEqual(unpack(self.read("out"))["out0"], [2, 4, 6])

    def test_it_has_the_options_of_run_alone(self) -> None:
        self.assertIn(b"--inputs", self.program("--help"))
        self.assertNotIn(b"--target", self.program("--help"))
        self.assertIn(b"./program --help", self.program("--target", "h100", status=2))

    @unittest.skipUnless(shutil.which("ldd"), "there is no ldd")
    def test_it_needs_none_of_meshcs_libraries(self) -> None:
        needed = subprocess.check_output(["ldd", self.folder / "program"], text=True)
        self.assertIn("libc.so", needed)
        self.assertNotRegex(needed, "meshc|LLVM|jansson|protobuf|xxhash|mpi")

    def test_it_says_so_if_it_is_cut_off(self) -> None:
        self.write("program", self.read("program")[:-100])
        self.assertIn(b"cut off", self.program("--inputs", "in", status=1))


class HostMemory(Case):
    def setUp(self) -> None:
        super().setUp()
        self.write("pinned.hlo", PINNED.encode())

    def test_state_there_is_read_fed_back_and_saved(self) -> None:
        for target in "cpu", "h100":
            run = "run", "pinned.hlo", "--target", target, "--inputs", "in", "--outputs", "out"
            output = self.meshc(*run, "--repeat", 3, LD_LIBRARY_PATH=os.environ["GPUSIM"])
            self.assertEqual(losses(output), [6, 12, 18])
            self.assertEqual(unpack(self.read("out"))["out0"], [3, 6, 9])

    def test_a_trace_has_a_track_for_each_direction(self) -> None:
        self.meshc("run", "pinned.hlo", "--inputs", "random", "--profile", "trace")
        events = json.loads(self.read("trace"))["traceEvents"]
        names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
        tracks = {names[e["tid"]] for e in events if e.get("cat") == "transfer"}
        self.assertEqual(tracks, {"from host memory", "to host memory"})


class Profiles(Case):
    def check_profile(self, *options: str, **env: str) -> None:
        run = "run", TINY, "--inputs", "random", "--repeat", 2, "--profile", "trace"
        table = self.meshc(*run, *options, **env).decode()
        self.assertRegex(table, r"measured +modelled")
        self.assertRegex(table, r"\d\.\d{3} +\d+\.\d{3} +\d+% +\d+  \S+ at transformer.py:\d+")
        spans = [e for e in json.loads(self.read("trace"))["traceEvents"] if e["ph"] == "X"]
        self.assertEqual(len(spans), 4 * int(table.split()[-2]))
        self.assertTrue(any("transformer.py:" in span["args"]["source"] for span in spans))
        ends = {}
        for span in spans:
            track = span["pid"], span["cat"]
            self.assertGreaterEqual(span["ts"] + 0.01, ends.get(track, 0))
            ends[track] = span["ts"] + span["dur"]
        self.assertEqual(len(ends), 4 * len({"kernel", "collective"}))

    def test_each_device_has_tracks_of_kernels_and_collectives(self) -> None:
        self.check_profile()

    def test_each_gpu_has_too(self) -> None:
        self.check_profile("--target", "h100", LD_LIBRARY_PATH=os.environ["GPUSIM"])

    def test_a_source_files_name_stays_text(self) -> None:
        module = rb"""ENTRY main {
          x = f32[4] parameter(0)
          ROOT y = f32[4] negate(x), metadata={source_file="a\"}\\\033\377.py" source_line=3}
        }"""
        trace = self.meshc(
            "run", "-", "--inputs=random", "--profile=-", stdin=module, says='a"}\\??.py:3'
        )
        self.assertEqual(json.loads(trace)["traceEvents"][-1]["args"]["source"], 'a"}\\??.py:3')


class Refusals(Case):
    def refuse(self, image: bytes, says: str) -> None:
        self.meshc("run", "-", "--inputs", "random", stdin=image, status=1, says=says)

    def test_a_changed_byte_anywhere_is_noticed(self) -> None:
        image = self.meshc("compile", MATMUL, "-o", "-")
        for place in 8, 20, 30, *range(300, len(image), len(image) // 10):
            damaged = bytearray(image)
            damaged[place] ^= 1
            self.refuse(bytes(damaged), "damaged")

    def test_a_newer_format_is_named(self) -> None:
        image = self.meshc("compile", MATMUL, "-o", "-")
        self.refuse(image[:16] + struct.pack("<I", 99) + image[20:], "has format 99")


if __name__ == "__main__":
    unittest.main()
