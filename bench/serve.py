"""Races examples/serve against the same jitted functions on XLA:CPU.

The two take turns, and each one's best round counts. Each reads every token back before the next
step, as a server that streams them does, and their tokens must be equal.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from safetensors.numpy import load_file

from examples.serve import driver, export, gpt2

ROUNDS = 5
COUNT = 64
PROMPT = [32, 17050, 318, 257, 1430, 326]  # "A compiler is a program that"


class XlaServer:
    def __init__(self, programs: Mapping[str, jax.stages.Lowered], checkpoint: Path) -> None:
        self.prefill, self.decode = programs["prefill"].compile(), programs["decode"].compile()
        (params, self.cache_shardings, *_), _ = self.decode.input_shardings
        (_, self.cache_shapes, *_), _ = self.decode.args_info
        files = set(gpt2.weight_files(checkpoint).values())
        weights = {name: x for file in files for name, x in load_file(file).items()}
        self.params = jax.device_put({name: weights[name] for name in params}, params)

    def generate(self) -> driver.Generation:
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self.cache_shapes)
        cache = jax.block_until_ready(jax.device_put(zeros, self.cache_shardings))
        block = np.pad(np.array(PROMPT, np.int32), (0, export.DEFAULT_BLOCK - len(PROMPT)))
        started = time.perf_counter()
        cache, token = self.prefill(self.params, cache, block, np.int32(len(PROMPT) - 1))
        tokens = [int(token)]
        prefilled = time.perf_counter()
        for position in range(len(PROMPT), len(PROMPT) + COUNT - 1):
            last = np.array(tokens[-1:], np.int32)
            cache, token = self.decode(self.params, cache, last, np.int32(position))
            tokens.append(int(token))
        rate = (COUNT - 1) / (time.perf_counter() - prefilled)
        return driver.Generation(tokens, 1e3 * (prefilled - started), rate)


def race(checkpoint: Path, devices: int, meshc: Path, generate: Path, folder: Path) -> None:
    model = gpt2.read_model(checkpoint)
    programs = export.lower_programs(model, devices, model.positions)
    export.compile_programs(programs, folder, meshc)
    server = XlaServer(programs, checkpoint)
    own, xla = [], []
    for _ in range(ROUNDS):
        own.append(driver.generate([generate], folder, checkpoint, PROMPT, COUNT))
        xla.append(server.generate())
        if own[-1].tokens != xla[-1].tokens:
            sys.exit(f"FAIL on {devices} devices: the tokens differ from XLA's")
    own_rate, xla_rate = (max(run.tokens_per_second for run in runs) for runs in (own, xla))
    own_first, xla_first = (min(run.first_token_ms for run in runs) for runs in (own, xla))
    print(
        f"{devices} devices: {own_rate:.1f} tokens a second (XLA {xla_rate:.1f}), "
        f"{own_rate / xla_rate:.2f}x; first token in {own_first:.0f} ms (XLA {xla_first:.0f})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a folder with GPT-2's config and weights")
    parser.add_argument("--devices", type=export.positive, nargs="+", default=[1, 2, 4])
    parser.add_argument("--meshc", type=Path, default=Path("build/meshc"))
    parser.add_argument("--generate", type=Path, default=Path("build/examples/serve/generate"))
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", max(options.devices))
    for devices in options.devices:
        with tempfile.TemporaryDirectory() as folder:
            try:
                race(options.checkpoint, devices, options.meshc, options.generate, Path(folder))
            except (OSError, ValueError) as problem:
                sys.exit(f"FAIL on {devices} devices: {problem}")


if __name__ == "__main__":
    main()
