"""The kinds come from the graph, each planted fault is named, and a healthy step has none."""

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


if __name__ == "__main__":
    unittest.main()
