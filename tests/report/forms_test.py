"""A module, its executable and its JSON give one report, and any two can be compared."""

import json
import unittest

from support import FORWARD, ReportCase, kinds, step

MIB = 1 << 20


class Forms(ReportCase):
    def save_all(self, module, *flags):
        self.write("m.hlo", module)
        self.meshc("compile", "m.hlo", "-o", "m.mexe", *flags)
        self.meshc("report", "m.hlo", "--format=json", "-o", "m.json", *flags)

    def test_every_source_gives_the_same_report(self):
        flags = "--target=h100", "--advise"
        self.save_all(step(donates=False), *flags)
        for form in "text", "json", "html":
            first = self.meshc("report", "m.hlo", "--format", form, *flags).stdout
            self.assertIn("could be donated", first)
            for source in "m.mexe", "m.json":
                self.assertEqual(self.meshc("report", source, "--format", form).stdout, first)

    def test_json_as_other_tools_save_it(self):
        self.save_all(step())
        saved = json.loads((self.folder / "m.json").read_text()) | {"from_a_later_release": [1]}
        self.write(
            "other.txt",
            "\ufeff" + json.dumps(saved, indent="\t", sort_keys=True).replace("\n", "\r\n"),
        )
        self.assertEqual(
            self.meshc("report", "other.txt").stdout, self.meshc("report", "m.hlo").stdout
        )

    def test_damaged_json_is_refused_or_harmless(self):
        good = self.report(step())
        for text, cause in {
            json.dumps(good)[:500]: "bad.json:1:",
            json.dumps(good | {"peak_bytes": "much"}): '"peak_bytes" has the wrong form',
            '{"name": "a target, say"}': "not a report",
        }.items():
            self.assertIn(
                cause, self.meshc("report", self.write("bad.json", text), status=1).stderr
            )
        odd = good | {"schedule": [], "peak_step": 4000000000, "peak_bytes": 0}
        self.assertIn(
            "step 4000000000", self.meshc("report", self.write("odd.json", json.dumps(odd))).stdout
        )

    def test_names_cannot_steer_the_terminal(self):
        name = r"a\033[2J\302\233\233\342\200\256\nFits: é{}"
        module = self.write("m.hlo", step(names=(name, "m{}"), donates=False))
        done = self.meshc("report", module, "--hbm-limit=1", status=3)
        refused = self.meshc("report", module, "--donate=a", status=2)
        for shown in done.stdout, refused.stderr:
            self.assertIn("a?[2J???????Fits: é0", shown)

    def test_against_any_source(self):
        self.save_all(step())
        before = self.report(step())
        for other in "m.hlo", "m.mexe", "m.json":
            deeper = self.folder / self.write("deeper.hlo", step(layers=6))
            after = self.report(deeper, "--against", other)
            against = after["against"]
            self.assertEqual(
                (against["name"], against["peak_bytes"]), (other, before["peak_bytes"])
            )
            self.assertEqual({k["kind"]: k["other_bytes"] for k in against["kinds"]}, kinds(before))
            growth = {
                line["source_line"]: line["bytes"] - line["other_bytes"]
                for line in against["lines"]
            }
            self.assertEqual(growth[FORWARD + 1], 2 * 4 * MIB)
        text = self.meshc("report", "deeper.hlo", "--against", "m.json").stdout
        self.assertRegex(text, r"\+8.00 MiB .* model.py:11")

    def test_against_itself_shows_what_a_flag_changes(self):
        module = step(donates=False)
        changed = self.report(module, "--donate=*", "--against=m.hlo")
        self.assertEqual(changed["against"]["peak_bytes"], self.report(module)["peak_bytes"])
        self.assertLess(changed["peak_bytes"], changed["against"]["peak_bytes"])

    def test_a_limit_that_means_nothing_gets_a_warning(self):
        self.save_all(step())
        for planned in "m.mexe", "m.json":
            done = self.meshc("report", planned, "--hbm-limit=1")
            self.assertIn("--hbm-limit has no effect", done.stderr)
        done = self.meshc("report", "m.hlo", "--target=h100", "--hbm-limit=200GiB")
        self.assertIn("more than the target's memory", done.stderr)

    def test_shifted_lines_and_other_folders_are_no_change(self):
        self.save_all(step())
        moved = (
            step().replace("source_line=", "source_line=1").replace('"model.py', '"/src/model.py')
        )
        self.assertEqual(self.report(moved, "--against", "m.json")["against"]["lines"], [])


if __name__ == "__main__":
    unittest.main()
