"""StableHLO bytecode as JAX and StableHLO write it, against the same programs as HLO."""

import inspect
import json
import os
import subprocess
import tempfile
import unittest
from functools import partial
from pathlib import Path

import jax_test  # isort: skip  # It sets JAX's flags.
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib._jax import mlir
from jaxlib.mlir.dialects import stablehlo

MESH = jax_test.make_mesh({"a": 2, "b": 3})
X = np.random.default_rng(0).normal(size=(12, 6)).astype("float32")


def on(*spec):
    return NamedSharding(MESH, P(*spec))


def constraints(x):
    y = lax.with_sharding_constraint(x[:7] * 2, on("b", P.UNCONSTRAINED))
    return y @ x.T, lax.with_sharding_constraint(x + 1, on(("b", "a")))


def manual(x):
    @partial(jax.shard_map, mesh=MESH, in_specs=P("a", "b"), out_specs=P("a", "b"))
    def whole(x):
        moved = lax.ppermute(x, "b", [(0, 2), (2, 1)]) * lax.axis_index("a")
        return lax.all_to_all(moved, "b", 0, 1, tiled=True), x - lax.pmax(x, "a")

    @partial(jax.shard_map, mesh=MESH, in_specs=P("b"), out_specs=P(), axis_names={"b"})
    def in_part(x):
        return lax.psum(x * x, "b")

    return whole(x), in_part(x)


def control_flow(x):
    """Its regions use values from outside them."""
    row = x[0]
    branches = lambda y: y + row, lambda y: -x, lambda y: y * 3
    y = lax.fori_loop(0, 4, lambda i, y: lax.switch(i, branches, y), x)
    return lax.while_loop(lambda y: y.max() < 99 + row[0], lambda y: 2 * y + row, abs(y))


def composites(x):
    own = lax.composite(lambda x, *, scale: jnp.sin(x) * scale, "my.wave")
    return own(x, scale=3.0), lax.top_k(x, 2), lax.erf(x), jnp.arcsinh(x)


def constants(x):
    flags = np.arange(72).reshape(12, 6) % 5 == 0
    small = np.arange(-3, 3).astype(jnp.int4), np.linspace(-2, 2, 6).astype(jnp.float8_e4m3fn)
    widened = [(c + x.astype(c.dtype)).astype("float32") for c in map(jnp.asarray, small)]
    return jnp.where(flags, x, -1), x * np.complex64([1j, 2, 3, 4, 5, 6 - 1j]), widened


def narrow_constraint(x):
    """Shardy's ops use MLIR's own types."""
    types = jnp.float8_e5m2, jnp.float8_e4m3fn, jnp.int4, jnp.uint4, bool, jnp.complex64
    narrow = [lax.with_sharding_constraint(abs(x).astype(t), on("b")) for t in types]
    return [jnp.real(y.astype("complex64")) for y in narrow]


# What JAX does not write.
BY_HAND = """
func.func @main(%x: tensor<12x6xf32>) -> (tensor<12x12xf32>, tensor<2x12x6xf32>, tensor<12x6xf32>) {
  %turned = stablehlo.broadcast_in_dim %x, dims = [1, 0] : (tensor<12x6xf32>) -> tensor<6x12xf32>
  %dot = stablehlo.dot %x, %turned : (tensor<12x6xf32>, tensor<6x12xf32>) -> tensor<12x12xf32>
  %twice = stablehlo.broadcast %x, sizes = [2] : (tensor<12x6xf32>) -> tensor<2x12x6xf32>
  %no = stablehlo.constant dense<false> : tensor<i1>
  %three = stablehlo.constant dense<3.0> : tensor<f32>
  %pair = stablehlo.tuple %no, %x : tuple<tensor<i1>, tensor<12x6xf32>>
  %chosen = "stablehlo.if"(%no) ({
    stablehlo.return %x : tensor<12x6xf32>
  }, {
    %y = stablehlo.get_tuple_element %pair[1]
      : (tuple<tensor<i1>, tensor<12x6xf32>>) -> tensor<12x6xf32>
    %mapped = "stablehlo.map"(%y) ({
    ^body(%element: tensor<f32>):
      %product = stablehlo.multiply %element, %three : tensor<f32>
      stablehlo.return %product : tensor<f32>
    }) {dimensions = array<i64: 0, 1>} : (tensor<12x6xf32>) -> tensor<12x6xf32>
    stablehlo.return %mapped : tensor<12x6xf32>
  }) : (tensor<i1>) -> tensor<12x6xf32>
  return %dot, %twice, %chosen : tensor<12x12xf32>, tensor<2x12x6xf32>, tensor<12x6xf32>
}
"""

HOISTED = """
sdy.mesh @mesh = <["a"=2]>
func.func @main(%x: tensor<12x6xf32>) -> tensor<12x6xf32> {
  %three = stablehlo.constant dense<3.0> : tensor<f32>
  %mapped = "stablehlo.map"(%x) ({
  ^body(%element: tensor<f32>):
    %constrained = sdy.sharding_constraint %three <@mesh, []> : tensor<f32>
    %sum = stablehlo.add %element, %constrained : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) {dimensions = array<i64: 0, 1>} : (tensor<12x6xf32>) -> tensor<12x6xf32>
  return %mapped : tensor<12x6xf32>
}
"""


def meshc(*arguments, module):
    command = [os.environ["MESHC"], *arguments, "-"]
    return subprocess.run(command, input=module, capture_output=True, check=False, timeout=120)


def export(function, *arguments, **options):
    return jax.export.export(jax.jit(function), **options)(*arguments).mlir_module_serialized


class Export(unittest.TestCase):
    def output(self, *arguments, module):
        done = meshc(*arguments, module=module)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def results(self, module):
        with tempfile.TemporaryDirectory() as folder:
            inputs, outputs = Path(folder) / "inputs", Path(folder) / "outputs"
            jax_test.write_arguments(inputs, [X])
            self.output("run", "--inputs", inputs, "--outputs", outputs, module=module)
            return jax_test.read_results(outputs)

    def shardings(self, module):
        report = json.loads(self.output("report", "--format=json", module=module))
        ends = [b for b in report["buffers"] if b["space"] in ("argument", "output")]
        return report["mesh"], report["wire_bytes"], [(b["shape"], b.get("sharding")) for b in ends]

    def refusal(self, module):
        done = meshc("compile", "-o", "-", module=module)
        self.assertEqual(done.returncode, 1, done.stderr)
        return done.stderr.decode()

    def test_values_and_shardings_are_those_of_hlo(self):
        for function in constraints, manual, control_flow, composites, constants, narrow_constraint:
            for uses_shardy in (True, False):
                with self.subTest(function.__name__, uses_shardy=uses_shardy):
                    jax.config.update("jax_use_shardy_partitioner", uses_shardy)
                    jitted = jax.jit(function, in_shardings=on("a", "b"))
                    bytecode = jax.export.export(jitted)(X).mlir_module_serialized
                    hlo = jitted.lower(X).as_text("hlo").encode()
                    jax_test.compare(self.results(bytecode), self.results(hlo), 1e-6)
                    self.assertEqual(self.shardings(bytecode), self.shardings(hlo))

    def test_a_region_constrains_a_constant_from_outside(self):
        module = mlir.serialize_portable_artifact(HOISTED, stablehlo.get_current_version(), True)
        jax_test.compare(self.results(module), [X + 3], 0)

    def test_old_and_new_versions(self):
        for version in ("1.0.0", "1.8.0", stablehlo.get_current_version()):
            with self.subTest(version):
                module = stablehlo.serialize_portable_artifact_str(BY_HAND, version)
                jax_test.compare(self.results(module), [X @ X.T, np.stack([X, X]), 3 * X], 1e-5)

    def test_an_unknown_custom_call_is_refused_with_its_line(self):
        def unknown(x):
            return jax.ffi.ffi_call("mystery", x)(x)

        unchecked = [jax.export.DisabledSafetyCheck.custom_call("mystery")]
        message = self.refusal(export(unknown, X, disabled_checks=unchecked))
        self.assertIn("mystery", message)
        self.assertIn(f"export_test.py:{inspect.getsourcelines(unknown)[1] + 1}", message)

    def test_a_symbolic_shape_is_refused(self):
        rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 6"), "float32")
        self.assertIn("export with every size fixed", self.refusal(export(jnp.sin, rows)))

    def test_a_type_that_meshc_lacks_is_named(self):
        module = export(lambda x: x.astype(jnp.float4_e2m1fn), X)
        self.assertRegex(self.refusal(module), r"(?s)f4e2m1fn.*export_test.py:\d+")

    def test_a_module_for_several_platforms_takes_only_its_own_arguments(self):
        def doubled(x):
            return lax.platform_dependent(x, cpu=lambda x: x + x, default=lambda x: 2 * x)

        jitted = jax.jit(doubled, donate_argnums=0)
        module = jax.export.export(jitted, platforms=["cuda", "cpu"])(X).mlir_module_serialized
        jax_test.compare(self.results(module), [2 * X], 0)
        self.assertIn(b"{0}: (0, {}, may-alias)", self.output("partition", module=module))


if __name__ == "__main__":
    unittest.main()
