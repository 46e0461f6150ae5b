"""Trains, at a batch of 1, a model whose weights alone exceed one device's memory.

    export JAX_PLATFORMS=meshc,cpu MESHC_DEVICES=2 MESHC_MEMORY_LIMIT=32MiB
    python examples/too_big_for_one.py

Nothing here says how to shard. Each loss is printed beside the one that XLA gets on one CPU device.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType

LAYERS, WIDTH, HEADS, VOCABULARY, LENGTH = 4, 512, 8, 1024, 64
STEPS, RATE = 8, 0.05

Params = dict[str, jax.Array]


def initial_params() -> dict[str, np.ndarray]:
    shapes = {"embed": (VOCABULARY, WIDTH), "head": (WIDTH, VOCABULARY)}
    for i in range(LAYERS):
        shapes |= {f"{i}.{name}": (WIDTH, WIDTH) for name in "qkvo"}
        shapes |= {f"{i}.up": (WIDTH, 4 * WIDTH), f"{i}.down": (4 * WIDTH, WIDTH)}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.02, shape).astype(np.float32) for name, shape in shapes.items()}


def loss(params: Params, tokens: jax.Array) -> jax.Array:
    x = params["embed"][tokens]
    for i in range(LAYERS):
        normed = jax.nn.standardize(x)
        q, k, v = ((normed @ params[f"{i}.{n}"]).reshape(1, LENGTH, HEADS, -1) for n in "qkv")
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += mixed.reshape(x.shape) @ params[f"{i}.o"]
        x += jax.nn.gelu(jax.nn.standardize(x) @ params[f"{i}.up"]) @ params[f"{i}.down"]
    log_probs = jax.nn.log_softmax(jax.nn.standardize(x) @ params["head"])
    return -jnp.take_along_axis(log_probs[:, :-1], tokens[:, 1:, None], axis=-1).mean()


def step(params: Params, tokens: jax.Array) -> tuple[Params, jax.Array]:
    value, grads = jax.value_and_grad(loss)(params, tokens)
    return jax.tree.map(lambda p, g: p - RATE * g, params, grads), value


def main() -> None:
    start = initial_params()
    tokens = np.random.default_rng(1).integers(VOCABULARY, size=(1, LENGTH), dtype=np.int32)
    devices = jax.devices("meshc")
    mesh = jax.make_mesh((len(devices),), ("x",), (AxisType.Auto,), devices=devices)
    with jax.set_mesh(mesh):
        lowered = jax.jit(step, donate_argnums=0).lower(start, tokens)
    compiled = lowered.compile({"auto_shard": True})
    params = jax.device_put(start, compiled.input_shardings[0][0])

    weights, limit = sum(w.nbytes for w in start.values()), devices[0].memory_stats()["bytes_limit"]
    print(f"{weights / 2**20:.0f} MiB of weights on {len(devices)} x {limit / 2**20:.0f} MiB")
    for name in "0.q", "0.o", "0.up", "0.down":
        print(f"{name}: {start[name].shape} in shards of {params[name].addressable_data(0).shape}")
    whole = jax.device_put(start, jax.devices("cpu")[0])
    for _ in range(STEPS):
        params, value = compiled(params, tokens)
        whole, expected = jax.jit(step)(whole, tokens)
        print(f"{float(value):.6f} {float(expected):.6f}")


if __name__ == "__main__":
    main()
