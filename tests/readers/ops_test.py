"""Ops that the evaluator lacks and JAX does not write, against their definitions."""

import statistics
import struct
import tempfile
import unittest
from pathlib import Path

from readers_test import entry, meshc, read_tensors

ADD = "add {\n  x = s32[] parameter(0)\n  y = s32[] parameter(1)\n  ROOT sum = s32[] add(x, y)\n}\n"
LOOP_OF_DRAWS = """
body {
  state = (s32[], f32[2,50]) parameter(0)
  step = s32[] get-tuple-element(state), index=0
  rows = f32[2,50] get-tuple-element(state), index=1
  low = f32[] constant(0)
  high = f32[] constant(1)
  row = f32[1,50] rng(low, high), distribution=rng_uniform
  zero = s32[] constant(0)
  one = s32[] constant(1)
  next = s32[] add(step, one)
  updated = f32[2,50] dynamic-update-slice(rows, row, step, zero)
  ROOT new = (s32[], f32[2,50]) tuple(next, updated)
}
test {
  state = (s32[], f32[2,50]) parameter(0)
  step = s32[] get-tuple-element(state), index=0
  end = s32[] constant(2)
  ROOT more = pred[] compare(step, end), direction=LT
}
"""


class Ops(unittest.TestCase):
    def results(self, module):
        with tempfile.TemporaryDirectory() as folder:
            outputs = Path(folder) / "outputs"
            done = meshc("run", "--inputs", "random", "--outputs", outputs, module=module.encode())
            self.assertEqual(done.returncode, 0, done.stderr)
            tensors = read_tensors(outputs)
        return [
            [value for (value,) in struct.iter_unpack({"F32": "<f", "I32": "<i"}[dtype], data)]
            for dtype, data in (tensors[f"out{i}"] for i in range(len(tensors)))
        ]

    def assert_close(self, actual, expected):
        for got, want in zip(actual, expected, strict=True):
            self.assertAlmostEqual(got, want, delta=1e-4 * (1 + abs(want)))

    def test_batch_norms_of_one_tuple_of_arguments(self):
        array, features = "f32[7,3]", "f32[3]"
        given, three = f"({array}, {array}, {features})", f"({array}, {features}, {features})"
        options = "epsilon=0.25, feature_index=1"
        x, above, scale, trained, _, _, inferred, to_x, to_scale, to_offset = self.results(
            entry(
                f"all = {given} parameter(0), sharding="
                "{{devices=[3,2]0,3,1,4,2,5}, {devices=[6,1]<=[6]}, {replicated}}",
                f"x = {array} get-tuple-element(all), index=0",
                f"above = {array} get-tuple-element(all), index=1",
                f"scale = {features} get-tuple-element(all), index=2",
                f"offset = {features} constant({{0, 1, 2}})",
                f"trained = {three} batch-norm-training(x, scale, offset), {options}",
                f"mean = {features} get-tuple-element(trained), index=1",
                f"spread = {features} get-tuple-element(trained), index=2",
                f"again = {array} batch-norm-inference(x, scale, offset, mean, spread), {options}",
                f"back = {three} batch-norm-grad(x, scale, mean, spread, above), {options}",
                f"ROOT out = ({given}, {three}, {array}, {three}) tuple(all, trained, again, back)",
            )
        )
        for f in range(3):
            own, dy = x[f::3], above[f::3]
            deviation = (statistics.pvariance(own) + 0.25) ** 0.5
            normal = [(value - statistics.mean(own)) / deviation for value in own]
            slope = sum(n * d for n, d in zip(normal, dy, strict=True))
            self.assert_close(trained[f::3], [n * scale[f] + f for n in normal])
            self.assert_close(inferred[f::3], trained[f::3])
            self.assert_close((to_scale[f], to_offset[f]), (slope, sum(dy)))
            centered = (d - (sum(dy) + n * slope) / 7 for n, d in zip(normal, dy, strict=True))
            self.assert_close(to_x[f::3], [c * scale[f] / deviation for c in centered])

    def test_rng_has_its_distribution_on_any_mesh(self):
        def draws(sharding):
            return self.results(
                entry(
                    "two = f32[] constant(2)",
                    "five = f32[] constant(5)",
                    "low = s32[] constant(-3)",
                    "high = s32[] constant(4)",
                    f"a = f32[9999] rng(two, five), distribution=rng_uniform, sharding={sharding}",
                    f"b = f32[9999] rng(two, five), distribution=rng_normal, sharding={sharding}",
                    f"c = s32[9999] rng(low, high), distribution=rng_uniform, sharding={sharding}",
                    "d = f32[9999] rng(two, five), distribution=rng_uniform",
                    "ROOT all = (f32[9999], f32[9999], s32[9999], f32[9999]) tuple(a, b, c, d)",
                )
            )

        uniform, normal, integers, other = whole = draws("{replicated}")
        self.assertEqual(draws("{devices=[7]<=[7]}"), whole)
        self.assertTrue(2 <= min(uniform) < 2.01 and 4.99 < max(uniform) < 5)
        self.assertAlmostEqual(statistics.mean(normal), 2, delta=0.2)
        self.assertAlmostEqual(statistics.stdev(normal), 5, delta=0.2)
        self.assertEqual(set(integers), set(range(-3, 4)))
        self.assertLess(abs(statistics.correlation(uniform, other)), 0.05)

    def test_rng_differs_in_each_trip(self):
        _, rows = self.results(
            LOOP_OF_DRAWS
            + entry(
                "zero = s32[] constant(0)",
                "rows = f32[2,50] parameter(0)",
                "start = (s32[], f32[2,50]) tuple(zero, rows)",
                "ROOT loop = (s32[], f32[2,50]) while(start), condition=test, body=body",
            )
        )
        self.assertEqual(len(set(rows)), 100)

    def test_collectives_among_replicas(self):
        def each(name):
            return f"{name}s = s32[4] all-gather({name}), dimensions={{0}}, replica_groups={{}}"

        results = self.results(
            "HloModule m, replica_count=4\n"
            + ADD
            + entry(
                "id = u32[] replica-id()",
                "number = s32[] convert(id)",
                "own = s32[1] reshape(number)",
                "sum = s32[1] all-reduce(own), replica_groups={{0,3},{1,2}}, to_apply=add",
                "first = s32[1] collective-broadcast(own), replica_groups={{2,0},{3,1}}",
                "passed = s32[1] collective-permute(own), source_target_pairs={{1,0},{3,2}}",
                *map(each, ("sum", "first", "passed")),
                "ROOT all = (s32[4], s32[4], s32[4]) tuple(sums, firsts, passeds)",
            )
        )
        self.assertEqual(results, [[3, 3, 3, 3], [2, 3, 2, 3], [1, 0, 3, 0]])

    def test_a_dots_algorithm_rounds_its_operands(self):
        dot = "f32[] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}, algorithm="
        results = self.results(
            entry(
                "x = f32[2] constant({257, 1})",
                f"narrow = {dot}dot_bf16_bf16_f32",
                f"split = {dot}dot_bf16_bf16_f32_x3",
                "ROOT both = (f32[], f32[]) tuple(narrow, split)",
            )
        )
        self.assertEqual(results, [[256**2 + 1], [257**2 + 1]])


if __name__ == "__main__":
    unittest.main()
