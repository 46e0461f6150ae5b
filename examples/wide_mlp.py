"""Exports a training step that does not fit 8 H100s, or with --cured one that does."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

Layers = list[dict[str, jax.Array]]


def loss(params: Layers, x: jax.Array) -> jax.Array:
    for layer in params:
        hidden = jax.nn.gelu(x @ layer["up"])
        x = x + hidden @ layer["down"]
    return jnp.mean(x**2)


def step(params: Layers, momentum: Layers, x: jax.Array) -> tuple[Layers, Layers]:
    gradients = jax.grad(loss)(params, x)
    momentum = jax.tree.map(lambda m, g: 0.9 * m + g, momentum, gradients)
    return jax.tree.map(lambda p, m: p - 1e-3 * m, params, momentum), momentum


def main(is_cured: bool) -> None:
    jax.config.update("jax_num_cpu_devices", 8)
    mesh = jax.make_mesh((8,), ("data",), axis_types=(AxisType.Auto,))

    def array(shape: tuple[int, int], *spec: str | None) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=NamedSharding(mesh, P(*spec)))

    axis = "data" if is_cured else None
    layer = {"up": array((8192, 32768), None, axis), "down": array((32768, 8192), axis, None)}
    params, x = [layer] * 24, array((65536, 8192), "data")
    lowered = jax.jit(step, donate_argnums=(0, 1) if is_cured else ()).lower(params, params, x)
    path = Path("cured.hlo" if is_cured else "step.hlo")
    path.write_text(lowered.as_text("hlo", debug_info=True))


if __name__ == "__main__":
    main("--cured" in sys.argv)
