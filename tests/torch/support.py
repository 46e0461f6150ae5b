"""Runs Python on meshc's PyTorch/XLA device. A process has one set of devices for good."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*words, devices=4, **variables):
    """What the process printed. It finds the examples, but meshc only where that is installed."""
    environment = os.environ | {"PJRT_DEVICE": "MESHC", "MESHC_DEVICES": str(devices)}
    environment |= {"MESHC_PLATFORM": "cpu", **variables}
    done = subprocess.run(
        [sys.executable, "-B", *words],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    if done.returncode:
        raise AssertionError(f"{words} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def evaluate(module, expression, **settings):
    """Of an expression among an example's names, which JSON must be able to hold."""
    code = f"import json\nfrom examples.pytorch.{module} import *\nprint(json.dumps({expression}))"
    return json.loads(run("-c", code, **settings).splitlines()[-1])
