"""GPT-2 in JAX, tensor-parallel, with the names and shapes of its Hugging Face checkpoint."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from safetensors import safe_open

Weights = dict[str, Array]
Cache = list[dict[str, Array]]  # Each layer's keys and values, as [head, position, feature].

AXIS = "model"
# Variants of the architecture are refused, since they would load and give wrong tokens.
REQUIRED_SETTINGS = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


@dataclass(frozen=True)
class Model:
    layers: int
    heads: int
    hidden: int
    inner: int
    vocabulary: int
    positions: int
    epsilon: float
    prefix: str  # Of the weights' names.


def read_model(checkpoint: Path) -> Model:
    config = json.loads((checkpoint / "config.json").read_text())
    for name, required in REQUIRED_SETTINGS.items():
        if config.get(name, required) != required:
            raise ValueError(f"{checkpoint}: {name} is {config[name]}, but must be {required}")
    return Model(
        layers=config["n_layer"],
        heads=config["n_head"],
        hidden=config["n_embd"],
        inner=config.get("n_inner") or 4 * config["n_embd"],
        vocabulary=config["vocab_size"],
        positions=config["n_positions"],
        epsilon=config["layer_norm_epsilon"],
        # The original checkpoint has none, and those that transformers has saved since have one.
        prefix="" if "wte.weight" in weight_files(checkpoint) else "transformer.",
    )


def weight_files(checkpoint: Path) -> dict[str, Path]:
    """The file that holds each weight."""
    index, whole = checkpoint / "model.safetensors.index.json", checkpoint / "model.safetensors"
    if index.exists():
        files = json.loads(index.read_text())["weight_map"]
        return {name: checkpoint / file for name, file in files.items()}
    with safe_open(whole, "numpy") as tensors:
        return dict.fromkeys(tensors.keys(), whole)


def normalize(model: Model, w: Weights, name: str, x: Array) -> Array:
    x -= x.mean(-1, keepdims=True)
    x *= lax.rsqrt((x * x).mean(-1, keepdims=True) + model.epsilon)
    return x * w[f"{name}.weight"] + w[f"{name}.bias"]


def linear(w: Weights, name: str, x: Array) -> Array:
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def split(x: Array, *axes: str | None) -> Array:
    result: Array = lax.with_sharding_constraint(x, PartitionSpec(*axes))
    return result


def attend(model: Model, qkv: Array, past: Weights, start: Array) -> tuple[Array, Weights]:
    # The checkpoint has queries, keys and values side by side in one matrix, so a device's columns
    # are not its heads. Gathering the small product puts that right, and the weight stays put.
    length = len(qkv)
    by_head = split(qkv).reshape(length, 3, model.heads, -1).transpose(1, 2, 0, 3)
    queries, keys, values = split(by_head, None, AXIS)
    keys = lax.dynamic_update_slice(past["keys"], keys, (0, start, 0))
    values = lax.dynamic_update_slice(past["values"], values, (0, start, 0))
    scores = jnp.einsum("hqf,hkf->hqk", queries, keys) * keys.shape[-1] ** -0.5
    visible = jnp.arange(keys.shape[1]) <= start + jnp.arange(length)[:, None]
    mixed = jnp.einsum("hqk,hkf->qhf", jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)), values)
    return mixed.reshape(length, -1), {"keys": keys, "values": values}


def step(
    model: Model, params: Weights, cache: Cache, tokens: Array, position: Array
) -> tuple[Cache, Array]:
    """Adds a block of tokens to the cache, and gives the likeliest one to follow `position`.

    The text is cut into blocks of len(tokens), and this is the one that holds `position`. What lies
    beyond is padding: no real token sees it, and later steps overwrite it.
    """
    w = {name.removeprefix(model.prefix): weight for name, weight in params.items()}
    last = lax.rem(position, len(tokens))
    start = position - last
    x = split(
        w["wte.weight"][tokens] + lax.dynamic_slice_in_dim(w["wpe.weight"], start, len(tokens))
    )
    updated = []
    for index, past in enumerate(cache):
        layer = f"h.{index}"
        qkv = linear(w, f"{layer}.attn.c_attn", normalize(model, w, f"{layer}.ln_1", x))
        mixed, present = attend(model, split(qkv, None, AXIS), past, start)
        x += linear(w, f"{layer}.attn.c_proj", mixed)
        inner = linear(w, f"{layer}.mlp.c_fc", normalize(model, w, f"{layer}.ln_2", x))
        x = split(x + linear(w, f"{layer}.mlp.c_proj", jax.nn.gelu(inner)))
        updated.append(present)
    return updated, jnp.argmax(w["wte.weight"] @ normalize(model, w, "ln_f", x[last]))


def lower(model: Model, devices: int, context: int, block: int) -> jax.stages.Lowered:
    """`step` for blocks of `block` tokens, with a donated cache of `context` positions."""
    mesh = jax.make_mesh(
        (devices,), (AXIS,), (AxisType.Auto,), devices=jax.devices("cpu")[:devices]
    )

    def array(shape: tuple[int, ...], *axes: str | None, dtype: str = "float32") -> Any:
        return jax.ShapeDtypeStruct(
            shape, dtype, sharding=NamedSharding(mesh, PartitionSpec(*axes))
        )

    hidden, inner = model.hidden, model.inner
    layer = {
        "attn.c_attn.weight": array((hidden, 3 * hidden), None, AXIS),
        "attn.c_attn.bias": array((3 * hidden,), AXIS),
        "attn.c_proj.weight": array((hidden, hidden), AXIS, None),
        "mlp.c_fc.weight": array((hidden, inner), None, AXIS),
        "mlp.c_fc.bias": array((inner,), AXIS),
        "mlp.c_proj.weight": array((inner, hidden), AXIS, None),
    }
    whole = "ln_1.weight ln_1.bias ln_2.weight ln_2.bias attn.c_proj.bias mlp.c_proj.bias"
    layer |= dict.fromkeys(whole.split(), array((hidden,)))
    weights = {
        # JAX takes no uneven shards of an argument, and the vocabulary is odd.
        "wte.weight": array((model.vocabulary, hidden), None, AXIS),
        "wpe.weight": array((model.positions, hidden), None, AXIS),
        "ln_f.weight": array((hidden,)),
        "ln_f.bias": array((hidden,)),
    } | {f"h.{i}.{name}": x for i in range(model.layers) for name, x in layer.items()}
    params = {model.prefix + name: x for name, x in weights.items()}
    entry = array((model.heads, context, hidden // model.heads), AXIS)
    cache = [{"keys": entry, "values": entry}] * model.layers
    tokens, position = array((block,), dtype="int32"), array((), dtype="int32")

    with jax.set_mesh(mesh):
        return jax.jit(
            partial(step, model),
            donate_argnames="cache",
            out_shardings=(entry.sharding, position.sharding),
        ).lower(params, cache, tokens, position)
