"""Automatic sharding from JAX, on two devices of which neither holds the example's weights."""

import runpy
import unittest
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "too_big_for_one.py"


class AutoShard(unittest.TestCase):
    def test_the_example_follows_the_unsharded_loss(self):
        with redirect_stdout(StringIO()) as printed:
            runpy.run_path(str(EXAMPLE), run_name="__main__")
        lines = printed.getvalue().splitlines()
        self.assertEqual(lines[0], "52 MiB of weights on 2 x 32 MiB")
        ours, theirs = np.loadtxt(lines[-8:]).T
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)
        self.assertLess(ours[-1], 0.6 * ours[0])

    def test_what_the_caller_has_replicated_stays_so(self):
        mesh = Mesh(jax.devices(), ("x",))
        x = np.ones((1024, 1024), np.float32)
        placed = jax.device_put(x, NamedSharding(mesh, P()))
        with jax.set_mesh(mesh):
            multiply = jax.jit(lambda a, b: a @ b, compiler_options={"auto_shard": True})
            first, second = multiply.lower(placed, x).compile().input_shardings[0]
            np.testing.assert_array_equal(multiply(placed, x), x * 1024)
        self.assertTrue(first.is_fully_replicated)
        self.assertEqual(second.shard_shape(x.shape), (1024, 512))


if __name__ == "__main__":
    unittest.main()
