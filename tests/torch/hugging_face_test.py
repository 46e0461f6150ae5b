"""Hugging Face's models, unchanged. GPUSIM names gpusim's folder."""

import os
import re
import unittest

import numpy as np
from support import run


def losses_in(printed):
    return np.array(re.findall(r"^loss (\S+) (\S+)$", printed, re.MULTILINE), float).T


class HuggingFace(unittest.TestCase):
    def test_they_follow_eager_pytorch(self):
        ours, theirs = losses_in(
            run(
                "-m",
                "examples.pytorch.hugging_face",
                "llama",
                "qwen",
                "llava",
                "resnet",
                "--steps=4",
            )
        )
        self.assertEqual(len(ours), 16)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)

    def test_models_that_are_larger_than_a_device(self):
        printed = run(
            "-m",
            "examples.pytorch.hugging_face",
            "--auto",
            "qwen",
            "llava",
            "--steps=3",
            MESHC_MEMORY_LIMIT="15MiB",
        )
        weights = [float(size) for size in re.findall(r"(\S+) MiB of weights", printed)]
        self.assertGreater(min(weights), 15)
        ours, theirs = losses_in(printed)
        self.assertEqual(len(ours), 6)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)

    def test_qwen_on_simulated_gpus(self):
        folder = os.environ["GPUSIM"]
        gpus = {"MESHC_PLATFORM": "cuda", "LD_LIBRARY_PATH": folder}
        gpus |= {
            "MESHC_NCCL": f"{folder}/libnccl.so.2",
            "MESHC_CUBLASLT": f"{folder}/libcublasLt.so.13",
        }
        ours, theirs = losses_in(
            run("-m", "examples.pytorch.hugging_face", "qwen", "--steps=3", **gpus)
        )
        self.assertEqual(len(ours), 3)
        np.testing.assert_allclose(ours, theirs, rtol=2e-3)  # A GPU's matmuls default to TF32.

    def test_a_32b_qwen_is_planned_in_little_memory(self):
        usage = "__import__('resource').getrusage(0).ru_maxrss"
        code = f"from examples.pytorch.plan_qwen import main\nmain()\nprint({usage})"
        printed = run("-c", code, devices=1)
        self.assertRegex(printed, r"on 2 x h100.*\n\nFits")
        self.assertRegex(printed, r"modeling_qwen2.py:\d+\s+model.layers.\d+.mlp")
        self.assertLess(int(printed.splitlines()[-1]), 4 * 2**20)  # In KiB.


if __name__ == "__main__":
    unittest.main()
