"""What it costs to launch a trivial CPU program from C, beside a jitted call in JAX."""

import argparse
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp

ROUNDS = 7
CALLS = 20_000


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, repeat=ROUNDS, number=CALLS)) / CALLS * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    build = parser.parse_args().build

    x = jnp.ones(4)
    add_one = jax.jit(lambda x: x + 1)
    with tempfile.TemporaryDirectory() as folder:
        executable = Path(folder) / "add_one.mexe"
        module = add_one.lower(x).as_text("hlo").encode()
        subprocess.run(
            [build / "meshc", "compile", "-", "-o", executable], input=module, check=True
        )
        timings = subprocess.check_output([build / "bench/launch_bench", executable], text=True)

    waited = microseconds(lambda: add_one(x).block_until_ready())
    peers = {"run": waited, "launch": microseconds(lambda: add_one(x)), "launch_and_wait": waited}
    print(f"{'microseconds':16}{'meshc':>8}{'JAX':>8}{'ratio':>8}")
    for name, own in map(str.split, timings.splitlines()):
        print(f"{name:16}{float(own):8.2f}{peers[name]:8.2f}{peers[name] / float(own):8.1f}")


if __name__ == "__main__":
    main()
