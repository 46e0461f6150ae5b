"""Two processes under jax.distributed, on the loopback interface. Each runs this file."""

import os
import socket
import subprocess
import sys
import unittest

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

VALUES = np.arange(32, dtype=np.float32).reshape(8, 4)


def work(port, rank):
    jax.distributed.initialize(f"127.0.0.1:{port}", 2, rank)
    assert (jax.device_count(), jax.local_device_count(), jax.process_index()) == (4, 2, rank)
    if rank:  # A program on one process's devices involves no other.
        assert jnp.arange(5).sum() == 10
    for order in [0, 1, 2, 3], [3, 0, 2, 1], [1, 2]:
        rows = NamedSharding(Mesh(np.array(jax.devices())[order], ("x",)), P("x"))
        x = jax.make_array_from_callback(VALUES.shape, rows, VALUES.__getitem__)
        y = jax.jit(lambda x: jnp.roll(x, 1, 0) + x.sum(0), out_shardings=rows)(x)
        for shard in y.addressable_shards:
            assert (shard.data == (np.roll(VALUES, 1, 0) + VALUES.sum(0))[shard.index]).all()
    assert multihost_utils.process_allgather(np.int32(rank)).tolist() == [0, 1]
    total = jax.jit(jnp.sum).lower(x).compile()
    total(x).block_until_ready()
    if rank:
        os._exit(0)
    try:
        total(x).block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        print(error, flush=True)
    os._exit(0)


class Processes(unittest.TestCase):
    def test_they_share_meshes_and_notice_a_death(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        env = os.environ | {"MESHC_ADDRESS": "127.0.0.1", "MESHC_TIMEOUT": "30"}
        workers = [
            subprocess.Popen(
                [sys.executable, __file__, str(port), str(rank)],
                env=env,
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(2)
        ]
        for worker in workers:
            self.addCleanup(worker.kill)
        outputs = [worker.communicate(timeout=120)[0] for worker in workers]
        self.assertEqual([worker.returncode for worker in workers], [0, 0])
        self.assertRegex(outputs[0], "rank 1(.|\n)*all-reduce")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        work(*map(int, sys.argv[1:]))
    unittest.main()
