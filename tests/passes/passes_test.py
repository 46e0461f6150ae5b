"""Text in, text out: python passes_test.py MESHC [--update]

Each .hlo file here holds its reason, a `// run:` command, a module, and after `// expect:` the
whole output, then any warnings. With `// from: TEXT`, the output counts from TEXT on. --update
rewrites the expectations, so that a change in behaviour is reviewed as a diff.
"""

import difflib
import re
import subprocess
import sys
from pathlib import Path

EXPECT = "// expect:\n"


def output_of(meshc, source):
    arguments = re.search(r"^// run: meshc (.*)", source, re.MULTILINE).group(1).split()
    done = subprocess.run(
        [meshc, *arguments, "-"], input=source, capture_output=True, text=True, check=False
    )
    if done.returncode:
        return f"exit {done.returncode}: {done.stderr}"
    start = re.search(r"^// from: (.*)", source, re.MULTILINE)
    return done.stdout[done.stdout.index(start.group(1)) if start else 0 :] + done.stderr


def main():
    cases, failed = sorted(Path(__file__).parent.glob("*.hlo")), 0
    for case in cases:
        source, _, expected = case.read_text().partition(EXPECT)
        actual = output_of(sys.argv[1], source)
        if "--update" in sys.argv:
            case.write_text(source + EXPECT + actual)
        elif actual != expected:
            failed += 1
            lines = expected.splitlines(keepends=True), actual.splitlines(keepends=True)
            sys.stdout.writelines(difflib.unified_diff(*lines, case.name, "actual"))
    print(f"{len(cases) - failed} passed, {failed} failed")
    return bool(failed or not cases)


if __name__ == "__main__":
    sys.exit(main())
