"""SPMD mode and meshc.torch, on four devices in this process."""

import dataclasses
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

os.environ |= {"PJRT_DEVICE": "MESHC", "MESHC_PLATFORM": "cpu", "MESHC_DEVICES": "4"}
os.environ["XLA_PARAMETER_WRAPPING_THREADSHOLD"] = "12"  # From there on they come as a tuple.

import torch
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from support import run

import meshc
import meshc.torch

xr.use_spmd()
MESH = xs.Mesh([0, 1, 2, 3], (2, 2), ("a", "b"))


def sharded(tensor, mesh, spec):
    return xs.mark_sharding(tensor.to("xla"), mesh, spec).global_tensor


def step(model, optimizer, x):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def small_model(device):
    with torch.device("meta" if device == "meta" else "cpu"):
        model = torch.nn.Sequential(
            torch.nn.Linear(64, 512), torch.nn.Tanh(), torch.nn.Linear(512, 8)
        )
    model = model.to(device)
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def arguments_in(report):
    return {b["name"]: b for b in report.figures["buffers"] if b["space"] == "argument"}


class Shardings(unittest.TestCase):
    def test_any_meshes_and_specs_give_the_same_product(self):
        meshes = [
            MESH,
            *(xs.Mesh(order, (2, 2), ("a", "b")) for order in ([3, 0, 2, 1], [1, 3, 0, 2])),
        ]
        specs = [("a", "b"), (("b", "a"), None), (None, "b"), (None, ("a", "b"))]
        x, y = torch.randn(7, 10), torch.randn(10, 5)
        for i, (left, right) in enumerate((m, n) for m in meshes for n in meshes):
            with self.subTest(i):
                product = sharded(x, left, specs[i % 4]) @ sharded(y, right, specs[i // 2 % 4])
                if i % 2:
                    xs.mark_sharding(product, right, specs[i % 3])
                torch_xla.sync()
                torch.testing.assert_close((product + 1).cpu(), x @ y + 1)
                torch.testing.assert_close(product.cpu(), x @ y)

    def test_a_hybrid_mesh_keeps_its_inner_blocks_together(self):
        mesh = xs.HybridMesh(ici_mesh_shape=(2, 1), dcn_mesh_shape=(1, 2), axis_names=("a", "b"))
        self.assertEqual(mesh.get_logical_mesh().tolist(), [[0, 2], [1, 3]])

    def test_tupled_parameters_are_sharded_and_donated(self):
        shuffled = xs.Mesh([2, 0, 3, 1], (2, 2), ("a", "b"))
        start = [torch.randn(256, 256) for _ in range(16)]
        tensors = [
            sharded(x, shuffled if i == 3 else MESH, ("a", "b")) for i, x in enumerate(start)
        ]
        before = meshc.torch.memory_stats()
        for _ in range(2):
            for i, tensor in enumerate(tensors):
                tensor.mul_(i + 2)
            torch_xla.sync(wait=True)
        self.assertLess(meshc.torch.memory_stats().bytes_in_use - before.bytes_in_use, 4 * 65536)
        for i, (tensor, x) in enumerate(zip(tensors, start, strict=True)):
            torch.testing.assert_close(tensor.cpu(), x * (i + 2) * (i + 2))

    def test_masked_scatter_and_its_gradient(self):
        x, source, mask = torch.randn(4, 6), torch.randn(30), torch.rand(4, 1) < 0.6
        found = []
        for device in "cpu", "xla":
            inputs = [t.to(device).detach().requires_grad_() for t in (x, source)]
            y = inputs[0].masked_scatter(mask.to(device), inputs[1])
            found.append([t.cpu() for t in (y, *torch.autograd.grad(y.sin().sum(), inputs))])
        torch.testing.assert_close(*found)


class Graphs(unittest.TestCase):
    def test_a_pending_step_has_names_and_donations_at_every_step(self):
        model, optimizer = small_model("xla")
        xs.mark_sharding(model[0].weight, MESH, ("a", None))
        for number in range(3):
            x = torch.randn(4, 64).to("xla")
            loss = step(model, optimizer, x)
            for _ in range(2):
                report = meshc.report(meshc.torch.pending(model, optimizer, loss, batch=x))
                self.assertEqual(arguments_in(report)["0.weight"]["shape"], "f32[256,64]")
                self.assertIn("batch", arguments_in(report))
                self.assertEqual("momentum_buffer.2.bias" in arguments_in(report), number > 0)
            if number:
                self.assertEqual(report.figures["output_bytes"] - report.figures["alias_bytes"], 4)
            torch_xla.sync()
        with self.assertRaisesRegex(meshc.Error, "before torch_xla.sync"):
            meshc.report(loss)

    def test_tracing_leaves_everything_as_it_was(self):
        model, optimizer = small_model("xla")
        xs.mark_sharding(model[2].weight, MESH, (None, "b"))
        before = model[2].weight.cpu()
        report = meshc.report(meshc.torch.trace(step, model, optimizer, torch.randn(4, 64)))
        torch_xla.sync()
        self.assertFalse(optimizer.state)
        torch.testing.assert_close(model[2].weight.cpu(), before)
        self.assertEqual(arguments_in(report)["2.weight"]["shape"], "f32[8,256]")
        self.assertIn(__file__, {buffer["source_file"] for buffer in report.figures["buffers"]})

    def test_tracing_changes_neither_an_input_nor_the_random_numbers(self):
        def noisy(model, x):
            return torch.nn.functional.dropout(model(x.mul_(2))) * torch.rand(()).item()

        x, drawn = sharded(torch.ones(4, 64), MESH, ("a", None)), []
        model = small_model("meta")[0]
        for traces in False, True:
            torch.manual_seed(1)
            torch_xla.manual_seed(1)
            if traces:
                report = meshc.report(meshc.torch.trace(noisy, model, x))
            drawn.append([torch.rand(9, device=device).cpu() for device in ("cpu", "xla")])
        torch.testing.assert_close(*drawn)
        torch.testing.assert_close(x.cpu(), torch.ones(4, 64))
        self.assertEqual(arguments_in(report)["input1"]["shape"], "f32[2,64]")

    def test_a_step_that_reaches_outside_its_arguments_is_refused_and_does_no_harm(self):
        (model, optimizer), x = small_model("xla"), torch.randn(4, 64)
        before, log, total = model[0].weight.cpu(), [], torch.zeros((), device="xla")
        with self.assertRaisesRegex(meshc.Error, "not among its arguments"):
            meshc.torch.trace(lambda x: step(model, optimizer, x), x)
        for keep in log.append, total.add_:
            with self.assertRaisesRegex(meshc.Error, "return it instead"):
                meshc.torch.trace(lambda m, x, f=keep: (f(m(x).sum()), m(x)), model, x)
        torch_xla.sync()
        torch.testing.assert_close(model[0].weight.cpu(), before)

    def test_auto_shard_takes_kept_gradients_dataclasses_and_keywords(self):
        def accumulate(model, batch):
            model(batch.x).sum().backward()

        model, batch = small_model("xla")[0], dataclasses.make_dataclass("Batch", ["x"])
        automatic = meshc.torch.auto_shard(accumulate, model, batch(torch.randn(4, 64)))
        self.assertLessEqual({"grad.0.weight", "input1.x"}, arguments_in(automatic.report).keys())
        for _ in range(2):
            automatic(model, batch=batch(torch.randn(4, 64).to("xla")))
            torch_xla.sync()
        torch.testing.assert_close(model[2].bias.grad.cpu(), torch.full((8,), 8.0))

    def test_a_step_that_reads_a_weight_cannot_be_traced(self):
        for read in torch.Tensor.item, lambda loss: torch_xla.sync(), lambda loss: loss[loss > 0]:
            with self.assertRaisesRegex(meshc.Error, "reads a value"):
                meshc.torch.trace(
                    lambda *a, f=read: f(step(*a)), *small_model("meta"), torch.randn(4, 64)
                )
        self.assertEqual((torch.ones(2).to("xla") + 1).sum().item(), 4)

    def test_a_traced_step_may_read_its_inputs(self):
        def choosy(model, x):
            return model(x)[x[:, 0] * 2 > 0] if (x + 1).sum() > 0 else None

        graph = meshc.torch.trace(choosy, small_model("meta")[0], torch.ones(4, 64))
        self.assertIn("input1", [argument.name for argument in graph.arguments])

    def test_a_compiled_step_takes_a_checkpoint_by_name(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        model, x = small_model("cpu")[0].requires_grad_(False), torch.randn(4, 64)
        meshc.compile(meshc.torch.trace(lambda m, x: m(x).sum(), model, x), folder / "m.mexe")
        from safetensors.torch import save_file

        save_file({**model.state_dict(), "input1": x}, folder / "in.safetensors")
        command = sys.executable, "-m", "meshc", "run", "m.mexe", "--inputs", "in.safetensors"
        printed = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True
        ).stdout
        self.assertAlmostEqual(float(printed.split()[-1]), model(x).sum().item(), places=3)

    def test_auto_shard_works_on_one_device(self):
        code = (
            "import torch, torch_xla, meshc.torch\ntorch_xla.runtime.use_spmd()\n"
            "x = torch.ones(4).to('xla')\nprint(meshc.torch.auto_shard(torch.sum, x)(x).item())"
        )
        self.assertEqual(float(run("-c", code, devices=1)), 4)

    def test_auto_shard_says_when_nothing_fits(self):
        with self.assertRaises(meshc.DoesNotFitError) as caught:
            meshc.torch.auto_shard(
                step, *small_model("meta"), torch.randn(4, 64), hbm_limit=999, advise=False
            )
        self.assertFalse(caught.exception.report.fits)


class Options(unittest.TestCase):
    def test_a_call_sets_them(self):
        self.addCleanup(meshc.torch.set_options)
        meshc.torch.set_options(hbm_limit="1KiB")
        with self.assertRaisesRegex(meshc.Error, "hbm-limit is"):
            meshc.torch.set_options(hbm_limit="lots")
        with self.assertRaisesRegex(Exception, "does not fit"):
            torch.randn(77, 99).to("xla").exp().cpu()

    def test_a_mistake_in_the_environment_is_named(self):
        with self.assertRaisesRegex(AssertionError, "in MESHC_OPTIONS: hbm-limit is"):
            run("-c", "import torch_xla", MESHC_OPTIONS="hbm_limit")

    def test_the_environment_sets_them_and_a_dump_is_read(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        code = "import torch, torch_xla\nx = torch.ones(64).to('xla')\nx.exp_(); torch_xla.sync()"
        dumps = {"XLA_SAVE_TENSORS_FILE": str(folder / "graphs"), "XLA_SAVE_TENSORS_FMT": "hlo"}
        run("-c", code, devices=1, MESHC_OPTIONS=f"--moves none dump={folder}/passes", **dumps)
        self.assertTrue(list(folder.glob("passes/*-plan.hlo")))
        self.assertTrue(re.search(r"f32\[64\]", meshc.report(folder / "graphs.0").text))


if __name__ == "__main__":
    unittest.main()
