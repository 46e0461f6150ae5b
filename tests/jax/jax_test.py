"""jax_test.py MESHC [--rounds N] [--form FORM] [--keep FOLDER] [PATTERN...]

Runs the programs of programs.py through meshc, and compares with what JAX gives on one device. Each
round draws a mesh, shardings, Shardy or GSPMD, the module's form, and the platform to lower for.
XLA's parser must also load the per-device program.
"""

import argparse
import fnmatch
import json
import math
import os
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_ENABLE_X64"] = "1"
os.environ["XLA_FLAGS"] = (
    "--xla_force_host_platform_device_count=8 --xla_backend_optimization_level=0"
)

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib._hlo import hlo_module_from_text
from jaxlib._jax import mlir
from jaxlib.mlir.dialects import stablehlo
from programs import PROGRAMS

MESHES = {"a": 2, "b": 3}, {"a": 2, "b": 2, "c": 2}, {"a": 5}, {"a": 7}, {"a": 4, "b": 2}
PLATFORMS = "cpu", "cuda", "tpu"
FORMS = "text", "proto", "bytecode"
TYPES = {"BOOL": "bool", "F32": "float32", "F64": "float64", "C64": "complex64"} | {
    f"{letter}{bits}": f"{kind}{bits}"
    for letter, kind in (("I", "int"), ("U", "uint"))
    for bits in (8, 16, 32, 64)
}


def write_arguments(path, arrays):
    names = {numpy: name for name, numpy in TYPES.items()}
    header, data = {}, b""
    for index, array in enumerate(arrays):
        span = [len(data), len(data) + array.nbytes]
        header[f"arg{index}"] = {
            "dtype": names[array.dtype.name],
            "shape": array.shape,
            "data_offsets": span,
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_results(path):
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    entries = (header[f"out{index}"] for index in range(len(header)))
    return [
        np.frombuffer(data[start:][slice(*e["data_offsets"])], TYPES[e["dtype"]]).reshape(
            e["shape"]
        )
        for e in entries
    ]


def make_mesh(axes):
    devices = np.array(jax.devices()[: math.prod(axes.values())])
    return Mesh(devices.reshape(*axes.values()), tuple(axes))


def constrain_at_random(rng, mesh, array):
    spec = [[] for _ in array.shape]
    for axis in rng.permutation(mesh.axis_names):
        if spec and rng.random() < 0.8:
            spec[rng.integers(len(spec))].append(str(axis))
    sharding = NamedSharding(mesh, PartitionSpec(*(tuple(axes) or None for axes in spec)))
    return jax.lax.with_sharding_constraint(array, sharding)


def lower(program, arguments, rng, platform):
    mesh = make_mesh(program.mesh or MESHES[rng.integers(len(MESHES))])

    def sharded(*arrays):
        results = program.function(*(constrain_at_random(rng, mesh, a) for a in arrays))
        return [
            constrain_at_random(rng, mesh, r) if rng.random() < 0.5 else r
            for r in jax.tree.leaves(results)
        ]

    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        whole = NamedSharding(mesh, PartitionSpec())
        traced = jax.jit(sharded, in_shardings=whole, keep_unused=True).trace(*arguments)
        return traced.lower(lowering_platforms=(platform,))


def serialize(lowered, form):
    if form == "bytecode":  # jax.export would refuse some of the custom calls.
        text = lowered.as_text(debug_info=True)
        return mlir.serialize_portable_artifact(text, stablehlo.get_current_version(), True)
    if form == "text":
        return lowered.as_text("hlo", debug_info=True).encode()
    return lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()


def compare(actual, expected, tolerance):
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if want.dtype == "complex128":
            got = got[..., 0] + 1j * got[..., 1]
        if np.issubdtype(want.dtype, np.inexact):
            scale = np.abs(want[np.isfinite(want)]).max(initial=1e-3)
            np.testing.assert_allclose(
                got, want, tolerance, tolerance * scale / 5, err_msg=f"result {index}", strict=True
            )
        else:
            np.testing.assert_array_equal(got, want, f"result {index}", strict=True)


def check(options, name, folder):
    program, seed = PROGRAMS[name], zlib.crc32(name.encode())
    rng = np.random.default_rng(seed)
    arguments = [make(rng) for make in program.arguments]
    jax.config.update("jax_use_shardy_partitioner", True)
    with jax.set_mesh(make_mesh(program.mesh or {"a": 1})):
        expected = [np.asarray(r) for r in jax.tree.leaves(jax.jit(program.function)(*arguments))]
    inputs, outputs = folder / f"{name}.safetensors", folder / "results.safetensors"
    write_arguments(inputs, arguments)
    failures = 0
    for turn in range(options.rounds):
        rng = np.random.default_rng([seed, turn])
        platform = PLATFORMS[(seed + turn) % len(PLATFORMS)]
        jax.config.update("jax_use_shardy_partitioner", bool(rng.integers(2)))
        form = options.form or FORMS[(seed // len(PLATFORMS) + turn) % len(FORMS)]
        module = folder / f"{name}.{turn}.{platform}.{form}"
        module.write_bytes(serialize(lower(program, arguments, rng, platform), form))
        command = options.meshc, "run", module, "--inputs", inputs, "--outputs", outputs
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
        try:
            assert done.returncode == 0, f"exit {done.returncode}: {done.stderr[-500:]}"
            compare(read_results(outputs), expected, program.tolerance)
            command = options.meshc, "partition", module
            hlo_module_from_text(
                subprocess.check_output(command, stderr=subprocess.DEVNULL).decode()
            )
        except (AssertionError, RuntimeError) as problem:
            print(f"{module.name}: {str(problem).strip()[:600]}", flush=True)
            failures += 1
    return failures


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("meshc")
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--form", choices=FORMS)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the modules")
    options = parser.parse_intermixed_args()
    names = [n for n in PROGRAMS if any(fnmatch.fnmatch(n, p) for p in options.patterns)]
    with tempfile.TemporaryDirectory() as scratch:
        failures = sum(check(options, name, options.keep or Path(scratch)) for name in names)
    print(f"{len(names) * options.rounds - failures} passed, {failures} failed")
    return bool(failures or not names)


if __name__ == "__main__":
    sys.exit(main())
