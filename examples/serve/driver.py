"""Runs the C program, for the scripts that check and time it."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Generation(NamedTuple):
    tokens: list[int]
    first_token_ms: float
    tokens_per_second: float  # After the first.


def generate(
    program: Sequence[str | Path], programs: Path, checkpoint: Path, prompt: list[int], count: int
) -> Generation:
    """`program` is the C program, after any launcher. `count` is at least 2."""
    files = programs / "prefill.mexe", programs / "decode.mexe", checkpoint
    command = [*program, *files, str(count), *map(str, prompt)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    times = re.search(r"first token in (\S+) ms, then (\S+) tokens a second", done.stderr)
    if done.returncode or not times:
        raise ChildProcessError(done.stderr.strip() or f"exit status {done.returncode}")
    return Generation(list(map(int, done.stdout.split())), float(times[1]), float(times[2]))
