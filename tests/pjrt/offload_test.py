"""JAX's own ways to use host memory, on two devices, beside XLA's CPU back end without them."""

import functools
import unittest

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import serialize_executable, topologies
from jax.experimental.compute_on import compute_on
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import meshc

MESH = Mesh(jax.devices(), ("x",))
ROWS, STACKS = NamedSharding(MESH, P("x")), NamedSharding(MESH, P(None, "x"))
LAYERS, BATCH, WIDTH = 4, 64, 16
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=(LAYERS, WIDTH, WIDTH)).astype("f4") / 4
X = RANDOM.normal(size=(BATCH, WIDTH)).astype("f4")
POLICIES = {
    "dots": jax.checkpoint_policies.offload_dot_with_no_batch_dims("device", "pinned_host"),
    "names": jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["product"],
        offload_src="device",
        offload_dst="pinned_host",
    ),
}
Error = jax.errors.JaxRuntimeError
Space = jax.memory.Space


def pinned(sharding):
    return sharding.with_memory_kind("pinned_host")


def on_xla(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(*arguments)


def layer(x, w):
    return jnp.sin(checkpoint_name(x @ w, "product"))


def loss(weights, x, layer=layer, unroll=1):
    return lax.scan(lambda x, w: (layer(x, w), None), x, weights, unroll=unroll)[0].var()


def momentum_step(weights, momentum, x):
    momentum = 0.9 * jax.device_put(momentum, Space.Device) + jax.grad(loss)(weights, x)
    return weights - momentum, momentum


MOMENTUM_STEP = jax.jit(
    momentum_step, donate_argnums=(0, 1), out_shardings=(STACKS, pinned(STACKS))
)


def momentum_arguments():
    return jax.device_put((WEIGHTS, 0 * WEIGHTS, X), (STACKS, pinned(STACKS), ROWS))


def figures_in_each_form(lowered):
    proto = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    return [
        meshc.report(form).figures for form in (lowered, lowered.as_text("hlo").encode(), proto)
    ]


class Arrays(unittest.TestCase):
    def test_they_move_between_the_kinds_and_the_host_takes_no_device_memory(self):
        before = jax.devices()[0].memory_stats()["bytes_in_use"]
        x = jax.device_put(X, pinned(ROWS))
        self.assertEqual(jax.devices()[0].memory_stats()["bytes_in_use"], before)
        steps = (ROWS, "device"), (Space.Host, "pinned_host"), (pinned(STACKS), "pinned_host")
        for destination, kind in *steps, (Space.Device, "device"):
            x = jax.device_put(x, destination)
            self.assertEqual({s.data.sharding.memory_kind for s in x.addressable_shards}, {kind})
            assert_array_equal(x, X)

    def test_any_type_and_size_passes_through(self):
        place = jax.sharding.SingleDeviceSharding(jax.devices()[1], memory_kind="pinned_host")
        flip = jax.jit(lambda x: jnp.flip(jax.device_put(x, Space.Device)), out_shardings=place)
        for value in X[0] > 0, X[0].astype(jnp.int4), X * 1j, X[0, 0], X[:0]:
            assert_array_equal(flip(jax.device_put(value, place)), np.flip(value), strict=True)

    def test_running_out_of_it_says_what_is_there(self):
        held = jax.device_put(np.zeros((2, 3 << 20), "u1"), pinned(ROWS))
        with self.assertRaisesRegex(Error, r"(?s)pinned host memory:.*1 x u8\[1,3145728\]"):
            jax.device_put(np.asarray(held), pinned(ROWS))


class Programs(unittest.TestCase):
    def test_optimizer_state_stays_on_the_host_and_is_updated_in_place(self):
        *state, x = momentum_arguments()
        address = state[1].addressable_data(0).unsafe_buffer_pointer()
        expected = WEIGHTS, 0 * WEIGHTS
        for _ in range(3):
            state, expected = MOMENTUM_STEP(*state, x), on_xla(momentum_step, *expected, X)
        self.assertEqual([s.sharding.memory_kind for s in state], ["device", "pinned_host"])
        self.assertEqual(state[1].addressable_data(0).unsafe_buffer_pointer(), address)
        assert_allclose(state, expected, atol=1e-5)

    def test_its_bytes_are_the_hosts_in_every_form(self):
        lowered, shard = MOMENTUM_STEP.lower(*momentum_arguments()), WEIGHTS.nbytes // 2
        serialized = serialize_executable.serialize(lowered.compile())
        memory = serialize_executable.deserialize_and_load(*serialized).memory_analysis()
        self.assertEqual(memory.argument_size_in_bytes, shard + X.nbytes // 2)
        for part in "argument", "output", "alias":
            self.assertEqual(getattr(memory, f"host_{part}_size_in_bytes"), shard)
        for figures in figures_in_each_form(lowered):
            self.assertEqual((figures["host_arguments"], figures["host_results"]), ([1], [1]))
            self.assertEqual(figures["warnings"], [])

    def test_residuals_are_offloaded_by_a_policy(self):
        expected = on_xla(jax.grad(loss), WEIGHTS, X)
        arguments = jax.device_put((WEIGHTS, X), (STACKS, ROWS))
        for name, unroll in ("dots", 1), ("names", 1), ("names", LAYERS):
            with self.subTest(policy=name, unroll=unroll):
                saving = jax.checkpoint(layer, policy=POLICIES[name])
                step = jax.jit(jax.grad(functools.partial(loss, layer=saving, unroll=unroll)))
                lowered, products = step.lower(*arguments), LAYERS * X.nbytes // 2
                compiled = lowered.compile()
                assert_allclose(compiled(*arguments), expected, atol=1e-5)
                self.assertGreaterEqual(
                    compiled.memory_analysis().host_temp_size_in_bytes, products
                )
                for figures in figures_in_each_form(lowered):
                    self.assertEqual(figures["to_host_bytes"], products)
                    self.assertEqual(figures["to_device_bytes"], products)

    def test_a_policy_that_jax_has_dropped_is_noticed(self):
        saving = jax.checkpoint(layer, policy=POLICIES["dots"])
        traced = jax.jit(jax.grad(functools.partial(loss, layer=saving))).trace(WEIGHTS, X)
        self.assertEqual(meshc.report(traced).warnings, ())
        (warning,) = meshc.report(traced.lower(lowering_platforms=("cpu",))).warnings
        self.assertIn("JAX has dropped those moves", warning)

    def test_weights_stream_from_the_host_a_layer_at_a_time(self):
        def fetching(x, w):
            return layer(x, jax.device_put(w, Space.Device))

        arguments = jax.device_put((WEIGHTS, X), (pinned(STACKS), ROWS))
        lowered = jax.jit(functools.partial(loss, layer=fetching)).lower(*arguments)
        assert_allclose(lowered.compile()(*arguments), on_xla(loss, WEIGHTS, X), rtol=1e-5)
        bytecode, *others = figures_in_each_form(lowered)
        self.assertEqual({s["to_device_bytes"] for s in bytecode["schedule"]}, {0, WIDTH**2 * 2})
        for figures in others:
            self.assertIn("HLO does not say", figures["warnings"][0]["message"])

    def test_shard_map_may_use_it(self):
        @jax.shard_map(mesh=MESH, in_specs=P("x"), out_specs=P("x"))
        def doubled(x):
            return jax.device_put(2 * jax.device_put(x, Space.Device), Space.Host)

        result = jax.jit(doubled)(jax.device_put(X, pinned(ROWS)))
        self.assertEqual(result.sharding.memory_kind, "pinned_host")
        assert_array_equal(result, 2 * X)

    def test_a_host_limit_never_moves_an_argument_or_a_result(self):
        arguments = jax.device_put((WEIGHTS, X), (STACKS, ROWS))
        options = {"hbm_limit": "min", "host_limit": "1MiB"}
        compiled = jax.jit(jax.grad(loss), compiler_options=options).lower(*arguments).compile()
        memory = compiled.memory_analysis()
        self.assertEqual(memory.host_argument_size_in_bytes + memory.host_output_size_in_bytes, 0)
        assert_allclose(compiled(*arguments), on_xla(jax.grad(loss), WEIGHTS, X), atol=1e-5)
        with self.assertRaisesRegex(Error, "over the host limit"):
            MOMENTUM_STEP.lower(*momentum_arguments()).compile({"host_limit": 64})

    def test_computing_on_the_host_is_refused_in_every_form(self):
        lowered = jax.jit(compute_on("device_host")(jax.jit(lambda x: x + 1))).lower(X)
        with self.assertRaisesRegex(Error, r"(?s)as by compute_on.*offload_test.py"):
            lowered.compile()
        with self.assertRaisesRegex(meshc.Error, "as by compute_on"):
            meshc.report(lowered.as_text("hlo").encode())

    def test_a_topology_has_it_too(self):
        cluster = topologies.get_topology_desc("h100", "meshc", num_devices=8)
        rows = NamedSharding(Mesh(cluster.devices, ("x",)), P("x"))
        x = jax.ShapeDtypeStruct((8, 2**30), "f4", sharding=pinned(rows))
        total = jax.jit(lambda x: jax.device_put(x, Space.Device).sum())
        memory = total.lower(x).compile().memory_analysis()
        self.assertEqual(memory.host_argument_size_in_bytes, 2**32)
        self.assertEqual(memory.argument_size_in_bytes, 0)


if __name__ == "__main__":
    unittest.main()
