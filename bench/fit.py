"""Fits full-size models to tight limits, and prints docs/fit.md's table: python -m bench.fit

It needs no accelerator. XLA's figures are recorded here, because they take its CUDA plugin and
minutes of compiling: they are jaxlib 0.10.2's with default flags, compiled ahead of time for H100s.
"""

import argparse
import fnmatch
import json
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
from jax import Array

from examples import transformer
from examples.transformer import (
    ADAMW,
    LLAMA_70B,
    Mesh,
    Model,
    Optimizer,
    Program,
    Spec,
    Tree,
    decoding,
    training,
)

GIB = 2**30


def clipped_adamw(params: Tree, grads: Tree, moments: Tree) -> tuple[Tree, Tree]:
    norm = jnp.sqrt(sum(jnp.sum(jnp.square(g)) for g in jax.tree.leaves(grads)))
    return ADAMW.update(params, jax.tree.map(lambda g: g / jnp.maximum(norm, 1.0), grads), moments)


def adafactor(params: Tree, grads: Tree, moments: Tree) -> tuple[Tree, Tree]:
    def averaged(name: str, axis: int) -> Tree:
        def average(old: Array, g: Array) -> Array:
            return 0.9 * old + 0.1 * (g * g if g.ndim < 2 else jnp.mean(g * g, axis=axis))

        return jax.tree.map(average, moments[name], grads)

    def step(p: Array, g: Array, row: Array, column: Array) -> Array:
        if g.ndim >= 2:
            row = (row / row.mean(axis=-1, keepdims=True))[..., None] * column[..., None, :]
        return p - 1e-2 * g * jax.lax.rsqrt(row + 1e-8)

    rows, columns = averaged("row", -1), averaged("column", -2)
    return jax.tree.map(step, params, grads, rows, columns), {"row": rows, "column": columns}


def factored_specs(params: Tree) -> Tree:
    def along(dim: int) -> Tree:
        def kept(spec: Spec) -> Spec:
            return Spec((spec.shape[dim],), (spec.axes[dim],), spec.dtype)

        return jax.tree.map(kept, params)

    return {"row": along(0), "column": along(-1)}


CLIPPED = ADAMW._replace(update=clipped_adamw)
ADAFACTOR = Optimizer(adafactor, factored_specs)


def bf16(model: Model) -> Model:
    return replace(model, weight_dtype="bfloat16", compute_dtype="bfloat16")


DOLLY = bf16(Model(32, 2560, 10240, 32, 32, 50280, 2048, gated=False, parallel=True))
DROPOUT = bf16(Model(24, 2048, 8192, 16, 16, 48385, 384, gated=False, dropout=True))
FALCON = bf16(
    Model(80, 14848, 59392, 232, 8, 65024, 2048, gated=False, parallel=True, checkpoint="full")
)
LLAMA_8B = bf16(Model(32, 4096, 14336, 32, 8, 128256, 8192))
CHECKPOINTED_8B = replace(LLAMA_8B, checkpoint="full")
LLAMA_13B = Model(40, 5120, 13824, 40, 40, 32000, 2048, checkpoint="dots", compute_dtype="bfloat16")
LLAMA_405B = replace(
    LLAMA_70B, layers=126, hidden=16384, ffn=53248, heads=128, vocab=128256, seq=8192
)
MIXTRAL = bf16(Model(32, 4096, 14336, 32, 8, 32000, 4096, experts=8, checkpoint="full"))


class Xla(NamedTuple):
    """In GiB. The last is the peak of the model rewritten by hand to call cuDNN's attention."""

    peak: float
    sent: float
    cudnn_peak: float | None = None


class Case(NamedTuple):
    name: str
    program: Program
    limits: tuple[float, ...]
    xla: Xla


CASES = [
    Case(
        "Dolly 3B, ZeRO-2 on 16",
        training(DOLLY, Mesh(16, whole_weights=True), 16),
        (10.5,),
        Xla(36.47, 9.47, 12.04),
    ),
    Case(
        "Dolly 3B, ZeRO-2 on 7",
        training(DOLLY, Mesh(7, whole_weights=True), 7),
        (11.5,),
        Xla(37.30, 12.89, 14.31),
    ),
    Case(
        "1B with dropout, 4x4", training(DROPOUT, Mesh(4, 4), 512), (5,), Xla(26.01, 38.41, 24.30)
    ),
    Case("1B with dropout, 16", training(DROPOUT, Mesh(16), 512), (16, 4), Xla(24.14, 4.65, 23.31)),
    Case("Falcon 180B, 64", training(FALCON, Mesh(64), 64), (31,), Xla(62.12, 21933.13)),
    Case(
        "Llama 2 13B, 2x4",
        training(LLAMA_13B, Mesh(2, 4), 16, CLIPPED),
        (40, 30),
        Xla(48.38, 165.38, 40.32),
    ),
    Case(
        "Llama 2 70B, 8x8",
        training(LLAMA_70B, Mesh(8, 8), 128, CLIPPED),
        (36,),
        Xla(59.02, 576.21, 38.41),
    ),
    Case(
        "Llama 3 405B, 256x8",
        training(LLAMA_405B, Mesh(256, 8), 256, CLIPPED),
        (12.5,),
        Xla(24.94, 3007.23, 14.33),
    ),
    Case(
        "Llama 3 8B, batch of 1, 4x4",
        training(CHECKPOINTED_8B, Mesh(4, 4), 1, ADAFACTOR),
        (4,),
        Xla(7.95, 22.98, 6.56),
    ),
    Case("Llama 3 8B, decoding, 8", decoding(LLAMA_8B, Mesh(1, 8), 32), (6,), Xla(7.87, 0.03)),
    Case(
        "Llama 3 8B, 2x8x2",
        training(CHECKPOINTED_8B, Mesh(8, 2, replica=2), 16, ADAFACTOR),
        (5.5,),
        Xla(14.80, 56.16, 9.18),
    ),
    Case(
        "Llama 3 8B, no checkpoints, 8",
        training(LLAMA_8B, Mesh(8), 8),
        (39, 15),
        Xla(315.11, 24.57, 46.43),
    ),
    Case("Mixtral 8x7B, 64", training(MIXTRAL, Mesh(64), 64), (13,), Xla(26.19, 255.99, 59.24)),
]


def export(program: Program) -> bytes:
    """Lifts JAX's ban on arguments that split unevenly, which PyTorch/XLA does not have."""
    with (
        mock.patch("jax._src.pjit.pjit_check_aval_sharding"),
        mock.patch("jax._src.interpreters.mlir.sharded_aval", lambda aval, _: aval),
    ):
        return transformer.hlo_text(transformer.lower(program)).encode()


def plan(meshc: Path, module: bytes, limit: object, *flags: str) -> dict[str, int]:
    command = [str(meshc), "report", "-", "--format=json", "--target=h100", f"--hbm-limit={limit}"]
    report: dict[str, int] = json.loads(
        subprocess.run([*command, *flags], input=module, capture_output=True, check=False).stdout
    )
    return report


def print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def asked_for(description: str | None) -> tuple[Path, list[Case]]:
    """The program and the cases that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("pattern", nargs="?", default="*")
    parser.add_argument("--meshc", type=Path, default=Path("build/meshc"))
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", 2048)
    return options.meshc, [case for case in CASES if fnmatch.fnmatch(case.name, options.pattern)]


def main() -> None:
    meshc, cases = asked_for(__doc__)
    columns = "Limit", "Peak", "XLA", "XLA with cuDNN", "Sent", "XLA sends", "Work", "Time"
    print_row("Program and devices", *columns)
    print_row("---", *["--:"] * len(columns))
    for case in cases:
        module = export(case.program)
        free = plan(meshc, module, "none")
        for limit in case.limits:
            fitted = plan(meshc, module, int(limit * GIB))
            peak, sent = fitted["peak_bytes"] / GIB, fitted["wire_bytes"] / GIB
            ratios = (f"{fitted[key] / free[key]:.2f}" for key in ("flops", "step_nanoseconds"))
            xla = case.xla
            print_row(
                case.name,
                f"{limit:g}",
                peak,
                xla.peak,
                xla.cudnn_peak or "",
                sent,
                xla.sent,
                *ratios,
            )


if __name__ == "__main__":
    main()
