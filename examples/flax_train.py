"""Trains a small transformer with Flax and Optax on a 2x2 mesh, and prints each step's loss."""

import argparse
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

VOCABULARY, WIDTH, HEADS, LAYERS = 64, 32, 4, 2
BATCH, LENGTH = 8, 16
DROPOUT = 0.1


def split_as(*axes: str | None) -> nn.initializers.Initializer:
    return nn.with_partitioning(nn.initializers.normal(0.05), axes)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, is_training: bool) -> jax.Array:
        attend = nn.MultiHeadDotProductAttention(
            HEADS,
            dropout_rate=DROPOUT,
            deterministic=not is_training,
            kernel_init=split_as(None, "model", None),
            out_kernel_init=split_as("model", None, None),
        )
        x = x + attend(nn.LayerNorm()(x), mask=nn.make_causal_mask(x[..., 0]))
        hidden = nn.Dense(4 * WIDTH, kernel_init=split_as("data", "model"))(nn.LayerNorm()(x))
        hidden = nn.Dropout(DROPOUT, deterministic=not is_training)(nn.gelu(hidden))
        return x + nn.Dense(WIDTH, kernel_init=split_as("model", "data"))(hidden)


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens: jax.Array, is_training: bool) -> jax.Array:
        x = nn.Embed(VOCABULARY, WIDTH, embedding_init=split_as("model", None))(tokens)
        x = x + nn.Embed(LENGTH, WIDTH)(jnp.arange(LENGTH))
        for _ in range(LAYERS):
            x = Block()(x, is_training)
        return nn.Dense(VOCABULARY, kernel_init=split_as(None, "model"))(nn.LayerNorm()(x))


def create_state(key: jax.Array, model: nn.Module, tx: optax.GradientTransformation) -> TrainState:
    variables = model.init(key, jnp.zeros((BATCH, LENGTH), jnp.int32), is_training=False)
    state: TrainState = TrainState.create(apply_fn=model.apply, params=variables["params"], tx=tx)
    return state


def train_step(state: TrainState, tokens: jax.Array) -> tuple[TrainState, jax.Array]:
    rngs = {"dropout": jax.random.fold_in(jax.random.key(1), state.step)}

    def loss_of(params: optax.Params) -> jax.Array:
        logits = state.apply_fn({"params": params}, tokens[:, :-1], is_training=True, rngs=rngs)
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]))

    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradients), loss


def draw_batch(rng: np.random.Generator, sharding: NamedSharding) -> jax.Array:
    """Rows that count up from a random start, by 1, 2 or 3."""
    start, stride = rng.integers(VOCABULARY, size=(BATCH, 1)), rng.integers(1, 4, size=(BATCH, 1))
    tokens = ((start + stride * np.arange(LENGTH + 1)) % VOCABULARY).astype(np.int32)
    return jax.make_array_from_callback(tokens.shape, sharding, lambda index: tokens[index])


def train(steps: int) -> None:
    mesh = jax.make_mesh((2, 2), ("data", "model"), axis_types=(AxisType.Auto, AxisType.Auto))
    schedule = optax.warmup_cosine_decay_schedule(1e-3, 1e-2, warmup_steps=5, decay_steps=100)
    tx = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=0.01))
    create = functools.partial(create_state, model=Transformer(), tx=tx)
    key = jax.random.key(0)
    shardings = nn.get_sharding(jax.eval_shape(create, key), mesh)
    state = jax.jit(create, out_shardings=shardings)(key)
    step = jax.jit(
        train_step, donate_argnums=0, out_shardings=(shardings, NamedSharding(mesh, P()))
    )
    rng = np.random.default_rng(0)
    for number in range(steps):
        state, loss = step(state, draw_batch(rng, NamedSharding(mesh, P("data"))))
        print(f"step {number}: loss {float(loss):.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="to run as one of several")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process-id", type=int, default=0)
    given = parser.parse_args()
    if given.coordinator:
        jax.distributed.initialize(
            given.coordinator,
            given.processes,
            given.process_id,
            cluster_detection_method="deactivate",
        )
    device = jax.local_devices()[0]
    print(
        f"{jax.local_device_count()} of {jax.device_count()} devices, "
        f"on {device.platform} ({device.device_kind})"
    )
    train(given.steps)


if __name__ == "__main__":
    main()
