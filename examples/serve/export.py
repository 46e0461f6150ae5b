"""Exports GPT-2 as a prefill and a decode program, and compiles them.

It writes prefill.hlo, decode.hlo, prefill.mexe and decode.mexe. They hold no weights. Any other
options, such as --target h100, go to `meshc compile`.
"""

import argparse
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax

from examples.serve import gpt2

DEFAULT_BLOCK = 32


def lower_programs(
    model: gpt2.Model, devices: int, context: int, block: int = DEFAULT_BLOCK
) -> dict[str, jax.stages.Lowered]:
    if model.heads % devices or model.inner % devices:
        raise ValueError(
            f"{devices} devices cannot share {model.heads} heads and {model.inner} features evenly"
        )
    if context > model.positions:
        raise ValueError(f"the context is {context}, but the model has {model.positions} positions")
    if context % block:
        raise ValueError(f"the context, {context}, must be a multiple of the block, {block}")
    return {
        "prefill": gpt2.lower(model, devices, context, block),
        "decode": gpt2.lower(model, devices, context, 1),
    }


def compile_programs(
    programs: Mapping[str, jax.stages.Lowered],
    folder: Path,
    meshc: Path,
    options: Sequence[str] = (),
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, lowered in programs.items():
        module, executable = folder / f"{name}.hlo", folder / f"{name}.mexe"
        module.write_text(lowered.as_text("hlo", debug_info=True))
        subprocess.run([meshc, "compile", module, "-o", executable, *options], check=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("checkpoint", type=Path, help="a folder with config.json and the weights")
    parser.add_argument("programs", type=Path, help="the folder to write")
    parser.add_argument("--devices", type=positive, default=1, help="on all hosts together")
    parser.add_argument(
        "--context", type=positive, help="tokens in the cache; default: the model's"
    )
    parser.add_argument("--block", type=positive, default=DEFAULT_BLOCK, help="tokens in a prefill")
    parser.add_argument("--meshc", type=Path, default=Path("build/meshc"))
    options, compile_options = parser.parse_known_args()
    jax.config.update("jax_num_cpu_devices", options.devices)
    try:
        model = gpt2.read_model(options.checkpoint)
        context = options.context or model.positions
        programs = lower_programs(model, options.devices, context, options.block)
        compile_programs(programs, options.programs, options.meshc, compile_options)
    except (OSError, ValueError) as problem:
        sys.exit(f"export: {problem}")
    except subprocess.CalledProcessError as failure:  # meshc has said why.
        sys.exit(failure.returncode)


if __name__ == "__main__":
    main()
