"""A table's update touches only its rows: python sparse_test.py MESHC, with gpusim on the path.

Each module is compared with a twin in which a barrier keeps the dense gradient.
"""

import tempfile
import unittest
from pathlib import Path

from fit_test import meshc, plan

ROWS, WIDTH = 4100, 64
MODULE = """HloModule step, input_output_alias={{ {{}}: (0, {{}}, may-alias) }}
sum {{
  a = {type}[] parameter(0)
  b = {type}[] parameter(1)
  ROOT c = {type}[] add(a, b)
}}
ENTRY main {{
  table = {type}[{table}] parameter(0)
  updates = {type}[4,8,{width}] parameter(1)
  rate = f32[] parameter(2)
  some = s32[8] constant({{7, -1, 7, 4099, 4100, 0, 2050, 7}})
  indices = s32[4,8] broadcast(some), dimensions={{1}}
  zero = {type}[] constant(0)
  zeros = {type}[{table}] broadcast(zero), dimensions={{}}
  sums = {type}[{table}] scatter(zeros, indices, updates), update_window_dims={{2}}, \
inserted_window_dims={{{dim}}}, scatter_dims_to_operand_dims={{{dim}}}, \
index_vector_dim=2, to_apply=sum
  gradient = {type}[{table}] {guard}(sums)
  wide = f32[{table}] convert(gradient)
  rates = f32[{table}] broadcast(rate), dimensions={{}}
  scaled = f32[{table}] multiply(rates, wide)
  change = {type}[{table}] convert(scaled)
  ROOT new = {type}[{table}] {op}
}}
"""


class SparseUpdates(unittest.TestCase):
    def check(self, dtype, op, dim, target, *flags):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        table = f"{WIDTH},{ROWS}" if dim else f"{ROWS},{WIDTH}"
        fields = {"type": dtype, "table": table, "width": WIDTH, "dim": dim, "op": op}
        plans, outputs = [], []
        for guard in "copy", "opt-barrier":
            module, path = folder / "step.hlo", folder / "outputs.safetensors"
            module.write_text(MODULE.format(guard=guard, **fields))
            plans.append(plan(module, "none", *flags))
            run = "run", module, "--inputs=random", "--target", target, "--outputs", path
            done = meshc(*run, *flags)
            self.assertEqual(done.returncode, 0, done.stderr)
            outputs.append(path.read_bytes())
        sparse, dense = plans
        self.assertEqual(*outputs)
        self.assertLess(sparse["temp_bytes"], dense["temp_bytes"] / 8)
        self.assertLessEqual(sparse["wire_bytes"], dense["wire_bytes"])

    def test_bits_are_those_of_the_dense_update(self):
        self.check("bf16", "subtract(table, change)", 0, "cpu")
        self.check("f32", "add(change, table)", 1, "cpu")
        self.check("bf16", "add(table, change)", 0, "a100")

    def test_a_sharded_table_and_batch(self):
        flags = "--mesh=x=2", "--shard=table=[x]", "--shard=updates=[x]"
        self.check("f32", "subtract(table, change)", 0, "cpu", *flags)


if __name__ == "__main__":
    unittest.main()
