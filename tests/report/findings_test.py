"""The kinds come from the graph, each planted fault is named, and a healthy step has none."""

import re
import unittest

from support import (
    BACKWARD,
    CONSTRAINT,
    EXAMPLES,
    FORWARD,
    NORM,
    SPLIT,
    TURNED,
    WHOLE,
    ReportCase,
    kinds,
    step,
)

MIB = 1 << 20

SORT = """
HloModule sort
less {
  x = f32[] parameter(0)
  y = f32[] parameter(1)
  ROOT is_less = pred[] compare(x, y), direction=LT
}
ENTRY main {
  a = f32[1,65536] parameter(0), sharding={mesh['x'=4], [{}, {'x'}]}
  ROOT b = f32[1,65536] sort(a), dimensions={1}, to_apply=less,
      metadata={source_file="model.py" source_line=7}
}
"""

PADDED = """
HloModule padded
ENTRY main {
  a = f32[5,1048576] parameter(0), sharding={mesh['x'=4], [{'x'}, {}]}
  ROOT b = bf16[5,1048576] convert(a)
}
"""

CONFLICT = """
HloModule conflict
ENTRY main {
  a = f32[4096,4096] parameter(0), sharding={mesh['x'=4], [{'x'}, {}]}
  b = f32[4096,4096] exponential(a)
  c = f32[4096,4096] custom-call(b), custom_call_target="Sharding",
      sharding={mesh['x'=4], [{}, {'x'}]}, metadata={source_file="model.py" source_line=9}
  ROOT d = bf16[4096,4096] convert(c)
}
"""

RESIDUAL = """
HloModule residual
ENTRY main {
  a = f32[64,64] parameter(0)
  b = f32[4096,64] parameter(1)
  product = f32[4096,64] dot(b, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT out = f32[4096,64] add(b, product)
}
"""

EMBEDDING = """
HloModule embedding, input_output_alias={ {}: (0, {}, may-alias) }
add {
  x = f32[] parameter(0)
  y = f32[] parameter(1)
  ROOT sum = f32[] add(x, y)
}
ENTRY main {
  table = f32[16384,64] parameter(0)
  ids = s32[32,1] parameter(1), sharding={mesh['x'=4], [{'x'}, {}]}
  rows = f32[32,64] gather(table, ids), offset_dims={1}, collapsed_slice_dims={0},
      start_index_map={0}, index_vector_dim=1, slice_sizes={1,64}
  zero = f32[] constant(0)
  zeros = f32[16384,64] broadcast(zero), dimensions={}
  gradient = f32[16384,64] scatter(zeros, ids, rows), update_window_dims={1},
      inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add
  step = f32[16384,64] sign(gradient)
  ROOT new = f32[16384,64] subtract(table, step)
}
"""

# Two weights are updated by gradients g0 and g1, which stand where GRADIENTS does.
TWO_WEIGHTS = """
HloModule two
add {
  x = f32[] parameter(0)
  y = f32[] parameter(1)
  ROOT sum = f32[] add(x, y)
}
more {
  state = (s32[], M, M, M) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  end = s32[] constant(4)
  ROOT is_less = pred[] compare(i, end), direction=LT
}
accumulate {
  state = (s32[], M, M, M) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  a = M get-tuple-element(state), index=1
  b = M get-tuple-element(state), index=2
  e = M get-tuple-element(state), index=3
  f = M sine(e)
  da = M dot(e, f), lhs_contracting_dims={0}, rhs_contracting_dims={0}
  db = M dot(f, f), lhs_contracting_dims={0}, rhs_contracting_dims={0}
  new_a = M add(a, da)
  new_b = M add(b, db)
  one = s32[] constant(1)
  next = s32[] add(i, one)
  ROOT out = (s32[], M, M, M) tuple(next, new_a, new_b, f)
}
keep {
  all = (M, M, M, M) parameter(0)
  a = M get-tuple-element(all), index=0
  b = M get-tuple-element(all), index=1
  ROOT out = (M, M) tuple(a, b)
}
update {
  all = (M, M, M, M) parameter(0)
  a = M get-tuple-element(all), index=0
  b = M get-tuple-element(all), index=1
  da = M get-tuple-element(all), index=2
  db = M get-tuple-element(all), index=3
  new_a = M subtract(a, da)
  new_b = M subtract(b, db)
  ROOT out = (M, M) tuple(new_a, new_b)
}
ENTRY main {
  x = M parameter(0)
  w0 = M parameter(1)
  w1 = M parameter(2)
  h = M dot(x, w0), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  y = M dot(h, w1), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  e = M tanh(y)
  zero = f32[] constant(0)
  GRADIENTS
  n0 = f32[] reduce(g0, zero), dimensions={0,1}, to_apply=add
  n1 = f32[] reduce(g1, zero), dimensions={0,1}, to_apply=add
  l0 = f32[1] reshape(n0)
  l1 = f32[1] reshape(n1)
  list = f32[2] concatenate(l0, l1), dimensions={0}
  total = f32[] reduce(list, zero), dimensions={0}, to_apply=add
  is_sound = pred[] is-finite(total)
  all = (M, M, M, M) tuple(w0, w1, g0, g1)
  ROOT out = (M, M) conditional(is_sound, all, all), true_computation=update, false_computation=keep
}
"""

ONE_BY_ONE = """
  g1 = M dot(h, e), lhs_contracting_dims={0}, rhs_contracting_dims={0}
  g0 = M dot(x, e), lhs_contracting_dims={0}, rhs_contracting_dims={0}
"""

IN_A_LOOP = """
  zeros = M broadcast(zero), dimensions={}
  first = s32[] constant(0)
  start = (s32[], M, M, M) tuple(first, zeros, zeros, e)
  end = (s32[], M, M, M) while(start), condition=more, body=accumulate
  g0 = M get-tuple-element(end), index=1
  g1 = M get-tuple-element(end), index=2
"""


def two_weights(gradients):
    return re.sub(r"\bM\b", "f32[512,512]", TWO_WEIGHTS.replace("GRADIENTS", gradients))


class Kinds(ReportCase):
    def test_roles_do_not_depend_on_names(self):
        for names in ("params['w{}']", "momentum['w{}']"), ("a{}", "b{}"), ("state{}", "weight{}"):
            with self.subTest(names):
                report = self.report(step(names=names))
                found = {b["name"]: b["kind"] for b in report["buffers"]}
                self.assertEqual(found["batch"], "inputs")
                self.assertEqual(
                    [kinds(report)[kind] for kind in ("weights", "state")], [4 * MIB] * 2
                )

    def test_an_input_that_a_product_is_added_to_is_no_weight(self):
        self.assertEqual(kinds(self.report(RESIDUAL))["weights"], 64 * 64 * 4)

    def test_the_zeros_that_a_gradient_starts_as_are_that_gradient(self):
        self.assertEqual(kinds(self.report(EMBEDDING))["gradients"], 4 * MIB)

    def test_a_buffer_says_where_it_is_from_and_how_it_lies(self):
        buffers = self.report(step())["buffers"]
        saved = next(b for b in buffers if b["source_line"] == FORWARD + 1)
        self.assertEqual(saved["kind"], "activations")
        self.assertEqual(
            (saved["global_shape"], saved["sharding"], saved["shape"]),
            ("f32[4096,1024]", "[x, None]", "f32[1024,1024]"),
        )
        gathered = {b["name"] for b in buffers if b["kind"] == "gathered_weights"}
        self.assertEqual(gathered, {f"params['w{i}']" for i in range(4)})
        self.assertIn(BACKWARD + 3, {b["source_line"] for b in buffers if b["kind"] == "gradients"})

    def test_a_full_size_model_has_lines_and_its_traffic_adds_up(self):
        report = self.report(EXAMPLES / "llama_70b_train.hlo", "--target=h100")
        alive = [
            b
            for b in report["buffers"]
            if b["space"] == "temp" and b["first_step"] <= report["peak_step"] <= b["last_step"]
        ]
        located = sum(b["bytes"] for b in alive if b["source_line"])
        self.assertGreaterEqual(located, 0.95 * sum(b["bytes"] for b in alive))
        self.assertEqual(sum(axes["bytes"] for axes in report["traffic"]), report["wire_bytes"])
        self.assertEqual(kinds(report)["state"] // MIB, 2 * kinds(report)["weights"] // MIB)
        self.assertEqual(report["findings"], [])

    def test_a_padded_batch_does_not_delay_the_gradients(self):
        even, padded = (self.report(step(layers=40, batch=n, width=256)) for n in (4096, 4095))
        self.assertLess(padded["peak_bytes"], 1.1 * even["peak_bytes"])


class Findings(ReportCase):
    def finding(self, module, kind, *flags):
        findings = self.report(module, *flags)["findings"]
        sizes = [finding["bytes"] for finding in findings]
        self.assertEqual(sizes, sorted(sizes, reverse=True))
        self.assertIn(kind, [finding["kind"] for finding in findings])
        return next(finding for finding in findings if finding["kind"] == kind)

    def test_the_healthy_twins_have_none(self):
        twins = step(), step(batch=4), step(batch=16384, width=256), step(devices=1)
        for twin in (*twins, SORT.replace("[1,", "[4,").replace(TURNED, SPLIT)):
            for target in "cpu", "h100":
                self.assertEqual(self.report(twin, "--target", target)["findings"], [])

    def test_replicated_weights(self):
        found = self.finding(step(weights=WHOLE), "replicated")
        self.assertRegex(found["message"], r"\['w0'\] and 3 more are replicated 4 times along x")
        self.assertIn("the sharding [None, None]", found["message"])

    def test_an_activation_that_a_constraint_replicates(self):
        found = self.finding(step(batch=16384, width=256, hidden=WHOLE), "replicated")
        self.assertIn(f"the sharding [None, None] at model.py:{CONSTRAINT}", found["message"])

    def test_a_tensor_replicated_for_lack_of_a_rule(self):
        found = self.finding(SORT, "replicated")
        self.assertEqual(found["source_line"], 7)

    def test_arguments_that_could_be_donated(self):
        found = self.finding(step(donates=False), "not_donated")
        self.assertEqual(found["bytes"], 8 * MIB)

    def test_a_donation_that_cannot_be_used(self):
        found = self.finding(step(new_weights=TURNED), "unused_donation")
        self.assertEqual(found["bytes"], 4 * MIB)
        self.assertIn("result 0 is f32[1024,1024] as [None, x]", found["message"])

    def test_padding(self):
        found = self.finding(PADDED, "padding")
        self.assertIn("5 is split 4 ways along x", found["message"])
        self.assertEqual(self.report(PADDED.replace("[5,", "[8,"))["findings"], [])

    def test_a_batch_smaller_than_its_axis(self):
        for batch in 1, 2:
            with self.subTest(batch):
                found = self.finding(PADDED.replace("[5,", f"[{batch},"), "small_batch")
                self.assertIn(f"batch of {batch} ", found["message"])

    def test_conflicting_annotations(self):
        found = self.finding(CONFLICT, "reshard", "--target=h100")
        self.assertRegex(
            found["message"], r"\[x, None\] of a to the sharding \[None, x\] at model.py:9"
        )
        agreeing = CONFLICT.replace(TURNED, SPLIT)
        self.assertEqual(self.report(agreeing, "--target=h100")["findings"], [])

    def test_clipping_by_a_global_norm(self):
        found = self.finding(step(clips=True), "global_norm")
        self.assertEqual(found["source_line"], NORM)
        self.assertGreaterEqual(found["bytes"], 4 * MIB)

    def test_skipping_the_update_if_any_gradient_is_bad(self):
        self.assertEqual(self.finding(two_weights(ONE_BY_ONE), "global_norm")["bytes"], 2 * MIB)

    def test_gradients_that_a_loop_fills_are_alive_anyway(self):
        findings = self.report(two_weights(IN_A_LOOP))["findings"]
        self.assertNotIn("global_norm", [finding["kind"] for finding in findings])

    def test_a_replicated_result_is_cured_in_out_shardings(self):
        found = self.finding(CONFLICT.replace(TURNED, WHOLE).replace("bf16", "f64"), "replicated")
        self.assertIn("out_shardings", found["advice"])


if __name__ == "__main__":
    unittest.main()
