"""Writes modules/: one program as JAX exports it in each form, and the results that XLA gives it.

Run it with the JAX of bench/requirements.txt, and flatbuffers. The tests need only the files.
"""

import json
import os
import struct
import tempfile
from pathlib import Path

DUMPS = Path(tempfile.mkdtemp())
os.environ["XLA_FLAGS"] = (
    f"--xla_force_host_platform_device_count=4 --xla_dump_to={DUMPS} "
    "--xla_dump_hlo_as_text --xla_dump_hlo_as_proto"
)

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from jax import lax  # noqa: E402
from jax.sharding import Mesh, NamedSharding  # noqa: E402
from jax.sharding import PartitionSpec as P  # noqa: E402

FOLDER = Path(__file__).parent / "modules"
MESH = Mesh(np.array(jax.devices("cpu")).reshape(2, 2), ("data", "model"))


def on(*spec):
    return NamedSharding(MESH, P(*spec))


def loss(params, tokens):
    x = lax.with_sharding_constraint(params["table"][tokens], on("data", P.UNCONSTRAINED))
    layer = jax.checkpoint(lambda x, w: (jnp.tanh(x @ w), None))
    x = lax.scan(layer, x * np.arange(8, dtype="float32"), params["layers"])[0]
    return jnp.cumsum(lax.top_k(jnp.pad(x[:, 1:], ((0, 0), (0, 1))), 2)[0], axis=1).mean()


def step(params, key, tokens):
    value, gradients = jax.value_and_grad(loss)(params, tokens)
    key, philox = lax.rng_bit_generator(key, (4, 6), "uint8")
    key, threefry = lax.rng_bit_generator(key, (3, 6), "uint32", lax.RandomAlgorithm.RNG_THREE_FRY)
    return jax.tree.map(lambda p, g: p - g, params, gradients), key, value, philox, threefry


def write_tensors(name, prefix, tree):
    types = {"float32": "F32", "int32": "I32", "uint32": "U32", "uint8": "U8"}
    header, data = {}, b""
    for index, array in enumerate(map(np.asarray, jax.tree.leaves(tree))):
        span = [len(data), len(data) + array.nbytes]
        entry = {"dtype": types[array.dtype.name], "shape": array.shape, "data_offsets": span}
        header[f"{prefix}{index}"] = entry
        data += array.tobytes()
    text = json.dumps(header).encode()
    (FOLDER / name).write_bytes(struct.pack("<Q", len(text)) + text + data)


def main():
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    rng = np.random.default_rng(0)
    params = {
        "layers": rng.normal(0, 0.3, (3, 8, 8)).astype("float32"),
        "table": rng.normal(0, 0.3, (16, 8)).astype("float32"),
    }
    arguments = params, np.array([1, 2, 2**32 - 3, 4], "uint32"), np.int32([3, 15, 3, 0])
    shardings = {"layers": on(None, "data", "model"), "table": on(("model", "data"))}
    for form in ("shardy", "gspmd"):
        jax.config.update("jax_use_shardy_partitioner", form == "shardy")
        jitted = jax.jit(
            step,
            in_shardings=(shardings, on(), on("data")),
            out_shardings=(shardings, on(), on(), on("data", "model"), on(None, "model")),
            donate_argnums=(0, 1),
        )
        exported = jax.export.export(jitted)(*arguments)
        (FOLDER / f"{form}.mlirbc").write_bytes(exported.mlir_module_serialized)
        lowered = jitted.lower(*arguments)
        (FOLDER / f"{form}.hlo").write_text(lowered.as_text("hlo", debug_info=True))
        proto = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
        (FOLDER / f"{form}.pb").write_bytes(proto)
    (FOLDER / "gspmd.exported").write_bytes(exported.serialize(vjp_order=1))
    write_tensors("inputs.safetensors", "arg", arguments)
    write_tensors("expected.safetensors", "out", lowered.compile()(*arguments))
    for ours, theirs in (("dump.txt", "txt"), ("dump.pb", "hlo.pb")):
        (dump,) = DUMPS.glob(f"*jit_step*.before_optimizations.{theirs}")
        (FOLDER / ours).write_bytes(dump.read_bytes())


if __name__ == "__main__":
    main()
