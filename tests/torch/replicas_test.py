"""PyTorch/XLA's replicas and processes. Each test starts a job of replicas_jobs.py.

Run it with a Python that has torch, torch_xla and meshc. The GPU test needs GPUSIM, the
folder of the simulator's libraries.
"""

import os
import socket
import subprocess
import sys
import unittest
from pathlib import Path

JOBS = str(Path(__file__).with_name("replicas_jobs.py"))
GPUSIM = os.environ.get("GPUSIM")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def start(job, devices, torchrun=0, **variables):
    master = free_port()
    variables |= {"PJRT_DEVICE": "MESHC", "MESHC_DEVICES": str(devices), "MESHC_TIMEOUT": "60"}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": master, "OMP_NUM_THREADS": "1"}
    variables.setdefault("MESHC_PLATFORM", "cpu")
    launcher = []
    if torchrun:
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={torchrun}"]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={master}"]
    return subprocess.run(
        [sys.executable, *launcher, JOBS, job],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )


class ReplicasTest(unittest.TestCase):
    def succeeds(self, job, processes, **how):
        done = start(job, **how)
        self.assertEqual(done.returncode, 0, done.stdout)
        self.assertEqual(done.stdout.count("all is well"), processes, done.stdout)

    def test_devices_of_one_process(self):
        self.succeeds("one_process", 1, devices=4)

    def test_launch(self):
        self.succeeds("launched", 4, devices=4)

    def test_torchrun(self):
        self.succeeds("under_torchrun", 2, devices=2, torchrun=2)

    def test_spmd_over_processes(self):
        self.succeeds("spmd", 2, devices=4, torchrun=2)

    def test_failures_end_all_ranks_with_their_cause(self):
        self.succeeds("failures", 1, devices=2)

    @unittest.skipUnless(GPUSIM, "needs the GPU simulator")
    def test_a_simulated_gpu_each(self):
        gpus = {"MESHC_PLATFORM": "cuda", "LD_LIBRARY_PATH": GPUSIM, "GPUSIM_DEVICES": "2"}
        gpus |= {"MESHC_NCCL": f"{GPUSIM}/libnccl.so.2"}  # PyTorch brings the real ones.
        gpus |= {"MESHC_CUBLASLT": f"{GPUSIM}/libcublasLt.so.13"}
        self.succeeds("on_gpus", 2, devices="", **gpus)


if __name__ == "__main__":
    unittest.main()
