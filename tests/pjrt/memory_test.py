"""Programs that share two devices with little room left. MESHC_MEMORY_LIMIT sets their size."""

import functools
import unittest

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

ROWS = NamedSharding(Mesh(jax.devices(), ("x",)), P("x"))
WIDTH, HIDDEN, LAYERS, BATCH = 32, 512, 4, 2048


def stat(name):
    return jax.devices()[0].memory_stats()[name]


def fill_to(fraction):
    """An array that brings each device's arrays to that part of its memory."""
    missing = int(fraction * stat("bytes_limit")) - stat("bytes_in_use") + stat("bytes_reserved")
    return jax.device_put(np.zeros((2, missing), np.uint8), ROWS)


@functools.partial(jax.jit, out_shardings=ROWS)
def initialize(seed):
    keys = iter(jax.random.split(jax.random.key(seed), 2 * LAYERS))
    shapes = (WIDTH, HIDDEN), (HIDDEN, WIDTH)
    return [[jax.random.normal(next(keys), s) / 30 for s in shapes] for _ in range(LAYERS)]


def loss(weights, x):
    for up, down in weights:
        x = jax.lax.with_sharding_constraint(x + jnp.tanh(x @ up) @ down, ROWS)
    return jnp.mean(x**2)


def train(weights, x):
    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, jax.grad(loss)(weights, x))


def batch(rows):
    return jax.device_put(np.random.default_rng(0).normal(size=(rows, WIDTH)).astype("f4"), ROWS)


def run_job():
    """Returns the losses, and the temporaries of the first training step."""
    jax.clear_caches()
    step, evaluate = jax.jit(train, donate_argnums=0, out_shardings=ROWS), jax.jit(loss)
    weights, losses = initialize(0), []
    temporaries = step.lower(weights, batch(BATCH)).compile().memory_analysis().temp_size_in_bytes
    for rows in BATCH, BATCH, 2 * BATCH:
        weights = step(weights, batch(rows))
        losses.append(float(evaluate(weights, batch(3 * BATCH))))
    return losses, temporaries


class Memory(unittest.TestCase):
    def test_a_job_runs_in_the_last_twentieth(self):
        expected, at_ease = run_job()
        ballast = fill_to(0.95)
        losses, squeezed = run_job()
        self.assertGreater(at_ease, stat("bytes_limit") / 20)
        self.assertLess(squeezed, stat("bytes_limit") / 20)
        np.testing.assert_allclose(losses, expected, rtol=1e-5)
        self.assertLessEqual(stat("peak_bytes_in_use"), stat("bytes_limit"))
        ballast.delete()

    def test_a_program_is_planned_again_when_its_room_has_gone(self):
        weights, x = initialize(0), batch(BATCH)
        gradients = jax.jit(jax.grad(loss))
        expected = jax.device_get(gradients(weights, x))
        ballast = fill_to(0.96)
        compare = functools.partial(np.testing.assert_allclose, atol=1e-6)
        jax.tree.map(compare, gradients(weights, x), expected)
        ballast.delete()

    def test_an_array_that_is_given_twice_counts_once(self):
        x = fill_to(0.4)
        self.assertEqual(int((x * x).max()), 0)
        x.delete()

    def test_a_shortage_is_explained(self):
        ballast = fill_to(0.9)
        held = rf"What fills device \d now:\n.* 1 x u8\[1,{ballast.shape[1]}\]"
        x = batch(BATCH)
        with self.assertRaisesRegex(jax.errors.JaxRuntimeError, held) as caught:
            jax.jit(lambda x: jnp.tile(x, 200), out_shardings=ROWS)(x)
        self.assertRegex(str(caught.exception), "RESOURCE_EXHAUSTED(.|\n)*memory_test.py")
        with self.assertRaisesRegex(jax.errors.JaxRuntimeError, held):
            fill_to(1.01)
        self.assertEqual(float((x - x).sum()), 0)
        ballast.delete()


if __name__ == "__main__":
    unittest.main()
