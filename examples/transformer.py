"""A sharded decoder-only transformer in plain JAX, and how to hand it to meshc.

`python -m examples.transformer` writes the two modules beside this file. That needs no
accelerator: lowering only has to know the shapes and the mesh.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

Tree = Any  # Nested dicts, lists and tuples, as jax.tree takes them.
Weights = Mapping[str, Array]


@dataclass(frozen=True)
class Model:
    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    vocab: int
    seq: int
    gated: bool = True  # SwiGLU, or else GELU.
    parallel: bool = False  # Attention and the MLP read the same input.
    experts: int = 0  # Each token goes to two of them.
    dropout: bool = False
    scan: bool = False  # One loop over stacked layers.
    checkpoint: Literal["none", "full", "dots"] = "none"  # "dots" keeps the weights' products.
    weight_dtype: str = "float32"
    compute_dtype: str = "float32"

    @property
    def head_dim(self) -> int:
        return self.hidden // self.heads


@dataclass(frozen=True)
class Mesh:
    """The batch and the weights are split `fsdp` ways, and heads and features `model` ways."""

    fsdp: int = 1
    model: int = 1
    replica: int = 1  # Splits the batch alone.
    whole_weights: bool = False  # ZeRO-2: `fsdp` splits only the optimizer's state.

    @property
    def batch_axes(self) -> tuple[str, ...]:
        return ("replica", "fsdp") if self.replica > 1 else ("fsdp",)


@dataclass(frozen=True)
class Spec:
    """An argument's shape and type, and the mesh axis, if any, that splits each dimension."""

    shape: tuple[int, ...]
    axes: tuple[str | tuple[str, ...] | None, ...] = ()
    dtype: str = "float32"


class Program(NamedTuple):
    """`function`'s first results replace the `donated` arguments, in order."""

    function: Callable[..., Tree]
    arguments: tuple[Tree, ...]  # Of Specs.
    mesh: Mesh = Mesh()
    donated: tuple[int, ...] = ()
    results: Tree = None  # Of Specs; None leaves their sharding to the compiler.


def parameter_specs(model: Model, fsdp: str | None = "fsdp") -> Tree:
    def spec(shape: tuple[int, ...], *axes: str | None) -> Spec:
        return Spec(shape, (None,) * (len(shape) - len(axes)) + axes, model.weight_dtype)

    hidden, kv = model.hidden, model.kv_heads * model.head_dim
    stack = (model.layers,) if model.scan else ()
    experts = (*stack, model.experts) if model.experts else stack
    layer = {
        "attn_norm": spec((*stack, hidden)),
        "wq": spec((*stack, hidden, hidden), fsdp, "model"),
        "wk": spec((*stack, hidden, kv), fsdp, "model"),
        "wv": spec((*stack, hidden, kv), fsdp, "model"),
        "wo": spec((*stack, hidden, hidden), "model", fsdp),
        "mlp_norm": spec((*stack, hidden)),
        "up": spec((*experts, hidden, model.ffn), fsdp, "model"),
        "down": spec((*experts, model.ffn, hidden), "model", fsdp),
    }
    if model.gated:
        layer["gate"] = layer["up"]
    if model.experts:
        layer["router"] = spec((*stack, hidden, model.experts))
    vocab = None if model.vocab % 8 else "model"
    return {
        "embed": spec((model.vocab, hidden), vocab, fsdp),
        "layers": layer if model.scan else [layer] * model.layers,
        "norm": spec((hidden,)),
        "head": spec((hidden, model.vocab), fsdp, vocab),
    }


def rms_norm(x: Array, scale: Array) -> Array:
    wide = x.astype(jnp.float32)
    wide *= lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + 1e-5)
    return wide.astype(x.dtype) * scale


def rotary(x: Array, positions: Array) -> Array:
    half = x.shape[-1] // 2
    angle = positions[:, None, None] * 10000.0 ** (-jnp.arange(half, dtype=jnp.float32) / half)
    cos, sin = jnp.cos(angle).astype(x.dtype), jnp.sin(angle).astype(x.dtype)
    low, high = x[..., :half], x[..., half:]
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)


def dropout(model: Model, x: Array, rng: Array) -> tuple[Array, Array]:
    if not model.dropout:
        return x, rng
    rng, bits = lax.rng_bit_generator(rng, x.shape, dtype=jnp.uint8)
    return jnp.where(bits < 230, x / 0.9, 0).astype(x.dtype), rng


def project_qkv(model: Model, w: Weights, x: Array, positions: Array) -> tuple[Array, Array, Array]:
    x = rms_norm(x, w["attn_norm"])
    q, k, v = ((x @ w[n]).reshape(*x.shape[:2], -1, model.head_dim) for n in ("wq", "wk", "wv"))
    return rotary(q, positions), rotary(k, positions), v


def attend(model: Model, q: Array, k: Array, v: Array, visible: Array) -> Array:
    batch, length = q.shape[:2]
    q = q.reshape(batch, length, model.kv_heads, -1, model.head_dim)
    scores = jnp.einsum("bqkgd,bskd->bkgqs", q, k, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(jnp.where(visible, scores * model.head_dim**-0.5, -1e30), axis=-1)
    return jnp.einsum("bkgqs,bskd->bqkgd", weights.astype(v.dtype), v).reshape(batch, length, -1)


def mixture(model: Model, w: Weights, x: Array) -> Array:
    """An expert has room for a quarter more than its even share of each sequence."""
    batch, length, _ = x.shape
    logits, chosen = lax.top_k((x @ w["router"]).astype(jnp.float32), 2)
    picks = jax.nn.one_hot(chosen, model.experts, dtype=jnp.int32)
    order = jnp.cumsum(picks.reshape(batch, -1, model.experts), axis=1).reshape(picks.shape)
    room = int(1.25 * 2 * length / model.experts)
    slots = jax.nn.one_hot((order * picks).sum(-1) - 1, room, dtype=x.dtype)
    gates = jax.nn.softmax(logits, axis=-1).astype(x.dtype)
    dispatch = jnp.einsum("bske,bskc->bsec", picks.astype(x.dtype), slots)
    combine = jnp.einsum("bske,bskc->bsec", picks.astype(x.dtype) * gates[..., None], slots)
    routed = jnp.einsum("bsec,bsh->ebch", dispatch, x)
    inner = jax.nn.silu(jnp.einsum("ebch,ehf->ebcf", routed, w["gate"]))
    inner *= jnp.einsum("ebch,ehf->ebcf", routed, w["up"])
    return jnp.einsum("bsec,ebch->bsh", combine, jnp.einsum("ebcf,efh->ebch", inner, w["down"]))


def mlp(model: Model, w: Weights, x: Array) -> Array:
    x = rms_norm(x, w["mlp_norm"])
    if model.experts:
        return mixture(model, w, x)
    up = x @ w["up"]
    inner: Array = jax.nn.silu(x @ w["gate"]) * up if model.gated else jax.nn.gelu(up)
    return inner @ w["down"]


def layer(
    model: Model, mesh: Mesh, carry: tuple[Array, Array], weights: Weights
) -> tuple[Array, Array]:
    x, rng = carry
    w = {name: weight.astype(model.compute_dtype) for name, weight in weights.items()}
    x = lax.with_sharding_constraint(x, PartitionSpec(mesh.batch_axes, "model", None))
    with jax.named_scope("attention"):
        positions = jnp.arange(model.seq)
        q, k, v = project_qkv(model, w, x, positions)
        mixed = attend(model, q, k, v, positions[:, None] >= positions[None, :]) @ w["wo"]
        mixed, rng = dropout(model, mixed, rng)
    with jax.named_scope("mlp"):
        fed, rng = dropout(model, mlp(model, w, x if model.parallel else x + mixed), rng)
    return x + mixed + fed, rng


def next_token_loss(
    model: Model, mesh: Mesh, params: Tree, tokens: Array, rng: Array
) -> tuple[Array, Array]:
    carry = params["embed"].astype(model.compute_dtype)[tokens], rng
    step: Callable[..., tuple[Array, Array]] = partial(layer, model, mesh)
    if model.checkpoint != "none":
        dots = jax.checkpoint_policies.dots_with_no_batch_dims_saveable
        policy = dots if model.checkpoint == "dots" else None
        step = jax.checkpoint(step, policy=policy, prevent_cse=not model.scan)
    if model.scan:
        carry, _ = lax.scan(lambda c, w: (step(c, w), None), carry, params["layers"])
    else:
        for weights in params["layers"]:
            carry = step(carry, weights)
    x, rng = carry
    with jax.named_scope("loss"):
        x = lax.with_sharding_constraint(x, PartitionSpec(mesh.batch_axes, None, None))
        logits = rms_norm(x, params["norm"].astype(x.dtype)) @ params["head"].astype(x.dtype)
        log_probs = jax.nn.log_softmax(logits.astype(jnp.float32), axis=-1)
        targets = jnp.roll(tokens, -1, axis=1)
        return -jnp.take_along_axis(log_probs, targets[..., None], axis=-1).mean(), rng


def adamw(params: Tree, grads: Tree, moments: Tree) -> tuple[Tree, Tree]:
    def step(p: Array, m: Array, v: Array) -> Array:
        return p - 1e-2 * (m / (jnp.sqrt(v) + 1e-8) + 0.1 * p)

    mu = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, moments["mu"], grads)
    nu = jax.tree.map(lambda v, g: 0.95 * v + 0.05 * g * g, moments["nu"], grads)
    return jax.tree.map(step, params, mu, nu), {"mu": mu, "nu": nu}


class Optimizer(NamedTuple):
    update: Callable[[Tree, Tree, Tree], tuple[Tree, Tree]]
    state_specs: Callable[[Tree], Tree]  # From the parameters'.


ADAMW = Optimizer(adamw, lambda params: {"mu": params, "nu": params})


def training(model: Model, mesh: Mesh, batch: int, optimizer: Optimizer = ADAMW) -> Program:
    """One step. Its last result is the loss."""

    def train_step(params: Tree, moments: Tree, rng: Array, tokens: Array) -> Tree:
        differentiated = jax.value_and_grad(partial(next_token_loss, model, mesh), has_aux=True)
        (loss, rng), grads = differentiated(params, tokens, rng)
        with jax.named_scope("optimizer"):
            return *optimizer.update(params, grads, moments), rng, loss

    params = parameter_specs(model, None if mesh.whole_weights else "fsdp")
    state = params, optimizer.state_specs(parameter_specs(model)), Spec((4,), dtype="uint32")
    tokens = Spec((batch, model.seq), (mesh.batch_axes,) if batch > 1 else (), "int32")
    return Program(train_step, (*state, tokens), mesh, (0, 1, 2), (*state, Spec(())))


def decoding(model: Model, mesh: Mesh, batch: int) -> Program:
    """One greedy decoding step, which writes its keys and values into the cache at `position`."""

    def decode_step(params: Tree, cache: Tree, tokens: Array, position: Array) -> Tree:
        x = params["embed"][tokens][:, None]
        updated = []
        for w, (old_keys, old_values) in zip(params["layers"], cache, strict=True):
            q, k, v = project_qkv(model, w, x, position[None])
            keys = lax.dynamic_update_slice(old_keys, k, (0, position, 0, 0))
            values = lax.dynamic_update_slice(old_values, v, (0, position, 0, 0))
            x += attend(model, q, keys, values, jnp.arange(model.seq) <= position) @ w["wo"]
            x += mlp(model, w, x)
            updated.append((keys, values))
        return updated, jnp.argmax(rms_norm(x, params["norm"])[:, 0] @ params["head"], axis=-1)

    shape = batch, model.seq, model.kv_heads, model.head_dim
    entry = Spec(shape, ("fsdp", None, "model"), model.compute_dtype)
    cache = [(entry, entry)] * model.layers
    tokens = Spec((batch,), ("fsdp",), "int32")
    arguments = parameter_specs(model), cache, tokens, Spec((), dtype="int32")
    return Program(decode_step, arguments, mesh, (1,), (cache, tokens))


def lower(program: Program, platform: Literal["cpu", "gpu"] = "cpu") -> jax.stages.Lowered:
    # A module names source files without their folders, so it is the same wherever it is made.
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    names = *program.mesh.batch_axes, "model"
    sizes = tuple(getattr(program.mesh, name) for name in names)
    devices = jax.devices(platform)[: math.prod(sizes)]
    mesh = jax.make_mesh(sizes, names, (AxisType.Auto,) * len(names), devices=devices)

    def shardings(specs: Tree) -> Tree:
        return jax.tree.map(lambda spec: NamedSharding(mesh, PartitionSpec(*spec.axes)), specs)

    shapes = jax.tree.map(lambda s: jax.ShapeDtypeStruct(s.shape, s.dtype), program.arguments)
    with jax.set_mesh(mesh):
        return jax.jit(
            program.function,
            in_shardings=shardings(program.arguments),
            out_shardings=shardings(program.results),
            donate_argnums=program.donated,
            keep_unused=True,
        ).lower(*shapes)


def hlo_text(lowered: jax.stages.Lowered) -> str:
    """The debug information gives meshc's report its source lines."""
    return lowered.as_text("hlo", debug_info=True)


TINY = Model(2, 64, 128, heads=4, kv_heads=2, vocab=256, seq=32, scan=True, checkpoint="full")
LLAMA_70B = Model(
    80, 8192, 28672, 64, 8, 32000, 4096, scan=True, checkpoint="full", compute_dtype="bfloat16"
)
EXAMPLES = {
    "tiny_train": training(TINY, Mesh(fsdp=2, model=2), batch=4),
    "llama_70b_train": training(LLAMA_70B, Mesh(fsdp=8, model=8), batch=32),
}


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 64)
    for name, program in EXAMPLES.items():
        Path(__file__).with_name(f"{name}.hlo").write_text(hlo_text(lower(program)))


if __name__ == "__main__":
    main()
