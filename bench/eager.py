"""How long one of eager JAX's ops takes from bytecode to a loaded executable, beside XLA:CPU."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

ROUNDS = 21  # As in eager.c.


def f32(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def s32(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.int32)


MATRIX, RAGGED, KEY = f32(128, 256), f32(100, 77), jax.ShapeDtypeStruct((2,), jnp.uint32)
OPS: dict[str, tuple[Callable[..., Any], list[jax.ShapeDtypeStruct]]] = {
    "add": (jnp.add, [MATRIX, MATRIX]),
    "add, scalars": (jnp.add, [f32(), f32()]),
    "broadcast": (lambda x: jnp.broadcast_to(x, (100, 77)), [f32(77)]),
    "convert": (lambda x: x.astype(jnp.bfloat16), [RAGGED]),
    "exp": (jnp.exp, [RAGGED]),
    "tanh": (jnp.tanh, [RAGGED]),
    "sin": (jnp.sin, [RAGGED]),
    "sum": (jnp.sum, [MATRIX]),
    "sum, rows": (lambda x: x.sum(1), [RAGGED]),
    "sum, columns": (lambda x: x.sum(0), [RAGGED]),
    "argmax": (lambda x: x.argmax(1), [RAGGED]),
    "transpose": (jnp.transpose, [RAGGED]),
    "matmul, 4": (jnp.matmul, [f32(4, 4), f32(4, 4)]),
    "matmul, 32": (jnp.matmul, [f32(32, 32), f32(32, 32)]),
    "matmul, 100x77x50": (jnp.matmul, [RAGGED, f32(77, 50)]),
    "matmul, 1024": (jnp.matmul, [f32(1024, 1024), f32(1024, 1024)]),
    "dynamic_slice": (lambda x, i: lax.dynamic_slice_in_dim(x, i, 8), [RAGGED, s32()]),
    "gather": (lambda x, i: x[i], [RAGGED, s32(20)]),
    "concatenate": (lambda x, y: jnp.concatenate([x, y], 1), [RAGGED, RAGGED]),
    "iota": (lambda: jnp.arange(1000), []),
    "threefry, split": (jax.random.split, [KEY]),
    "threefry, bits": (lambda key: jax.random.bits(key, (100, 77)), [KEY]),
    "threefry, normal": (lambda key: jax.random.normal(key, (100, 77)), [KEY]),
}


def xla_milliseconds(function: Callable[..., Any], arguments: list[jax.ShapeDtypeStruct]) -> float:
    def once() -> float:
        jax.clear_caches()
        lowered = jax.jit(function).lower(*arguments)
        start = time.perf_counter()
        lowered.compile()
        return (time.perf_counter() - start) * 1e3

    return min(once() for _ in range(ROUNDS))


def export(function: Callable[..., Any], arguments: list[jax.ShapeDtypeStruct]) -> bytes:
    # As for the plugin, and unlike for "cpu", JAX writes threefry's rounds out.
    exported = jax.export.export(jax.jit(function), platforms=["tpu"])(*arguments)
    return exported.mlir_module_serialized


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    program = parser.parse_args().build / "bench/eager_bench"
    jax.config.update("jax_platforms", "cpu")

    print(f"{'milliseconds':20}{'plan':>8}{'code':>8}{'load':>8}{'meshc':>8}{'XLA':>8}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder) / "module.mlirbc"
        for name, op in OPS.items():
            module.write_bytes(export(*op))
            own = [float(word) for word in subprocess.check_output([program, module]).split()]
            peer = xla_milliseconds(*op)
            print(f"{name:20}{''.join(f'{t:8.2f}' for t in [*own, peer])}{peer / own[-1]:8.1f}")


if __name__ == "__main__":
    main()
