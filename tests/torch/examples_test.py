"""The examples show what they say that they do."""

import re
import subprocess
import sys
import unittest

import numpy as np
from support import evaluate


class ReportedFailures(unittest.TestCase):
    def test_dropout_is_the_same_on_any_devices_and_never_whole(self):
        both = "[(losses, graph.module.hex()) for losses, graph in (train(8), train(1))]"
        one, two, four = (evaluate("dropout", both, devices=count) for count in (1, 2, 4))
        for other in two, four:
            for batch in 0, 1:
                np.testing.assert_allclose(other[batch][0], one[batch][0], rtol=1e-5)
        command = sys.executable, "-m", "meshc", "partition", "-"
        each = subprocess.run(
            command, input=bytes.fromhex(four[0][1]), capture_output=True, check=True
        )
        self.assertEqual(
            set(re.findall(rb"(\S+) custom-call.*meshc.random_bits", each.stdout)),
            {b"u32[2,32,64]"},
        )

    def test_checkpoints_keep_only_the_layers_inputs(self):
        figures = "[(losses, r.figures['temp_bytes']) for losses, r in map(train, (4, 12))]"
        (losses, shallow), (_, deep) = evaluate("fsdp_checkpoints", figures, devices=3)
        saved_input = -(-8 // 3) * 64 * 64 * 4
        self.assertLessEqual(deep - shallow, 8 * saved_input * 1.05)
        np.testing.assert_allclose(
            losses, evaluate("fsdp_checkpoints", "train(4)[0]", devices=1), rtol=1e-5
        )

    def test_the_peak_is_the_planned_one(self):
        for _, planned, held in evaluate("fsdp_tensor_parallel", "list(train())"):
            # PyTorch/XLA keeps the scalars of earlier steps, and each program its constants.
            self.assertTrue(planned <= held <= planned + 1024, (planned, held))


if __name__ == "__main__":
    unittest.main()
