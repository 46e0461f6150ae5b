"""examples/serve with small random weights, against NumPy. BUILD names the build's folder."""

import functools
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import jax
import reference

from examples.serve import driver, export, gpt2

BUILD = Path(os.environ["BUILD"])
MESHC, GENERATE = BUILD / "meshc", BUILD / "examples/serve/generate"
# On the loopback interface alone. Open MPI leaks, which would fail a sanitized build.
MPIRUN = (
    "mpirun -n 2 --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,tcp "
    "--mca btl_tcp_if_include lo --mca oob_tcp_if_include lo -x ASAN_OPTIONS=detect_leaks=0"
)
BLOCK = 8
WEIGHTS = reference.random_weights()
CHECKPOINT = Path("checkpoint")
PROMPT = [17, 100, 3, 58, 0, 42, 99, 7, 64, 21, 85]


def setUpModule():
    jax.config.update("jax_num_cpu_devices", 4)
    folder = tempfile.TemporaryDirectory()
    unittest.addModuleCleanup(folder.cleanup)
    os.chdir(folder.name)
    reference.save_checkpoint(CHECKPOINT, WEIGHTS)


@functools.cache
def programs(devices, target="cpu"):
    folder = Path(f"{devices}-{target}")
    model = gpt2.read_model(CHECKPOINT)
    lowered = export.lower_programs(model, devices, model.positions, BLOCK)
    export.compile_programs(lowered, folder, MESHC, ["--target", target])
    return folder


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


class ServeTest(unittest.TestCase):
    def check_tokens(self, folder, prompt=PROMPT, count=None, launcher=(), checkpoint=CHECKPOINT):
        count = count or reference.POSITIONS - len(prompt)
        expected = reference.greedy_tokens(WEIGHTS, prompt, count)
        self.assertGreater(len(set(expected)), count // 4, "too repetitive to show a fault")
        generation = driver.generate([*launcher, GENERATE], folder, checkpoint, prompt, count)
        self.assertEqual(generation.tokens, expected)

    def test_tokens_are_numpys_on_any_mesh(self):
        for devices in 1, 2, 4:
            for length in 1, BLOCK, len(PROMPT):
                with self.subTest(devices=devices, length=length):
                    self.check_tokens(programs(devices), PROMPT[:length])

    @unittest.skipUnless(shutil.which("mpirun"), "`make test` installs Open MPI")
    def test_on_two_hosts(self):
        self.check_tokens(programs(4), launcher=MPIRUN.split())

    def test_on_simulated_gpus(self):
        launcher = "env", f"LD_LIBRARY_PATH={BUILD}/tests/gpusim"
        self.check_tokens(programs(2, "h100"), count=6, launcher=launcher)

    def test_decoding_neither_copies_nor_sends_the_cache_or_a_weight(self):
        report = json.loads(
            run(MESHC, "report", programs(2) / "decode.mexe", "--format=json").stdout
        )
        cache_entry_bytes = 4 * reference.POSITIONS * reference.HIDDEN // 2
        self.assertEqual(report["alias_bytes"], 2 * reference.LAYERS * cache_entry_bytes)
        self.assertLess(report["temp_bytes"], cache_entry_bytes)
        self.assertLess(report["wire_bytes"], cache_entry_bytes)

    def test_export_command_takes_the_names_that_transformers_saves(self):
        checkpoint, folder = Path("prefixed"), Path("exported")
        reference.save_checkpoint(checkpoint, WEIGHTS, prefix="transformer.")
        options = "--devices=2", "--context=20", "--block=4", f"--meshc={MESHC}"
        done = run(sys.executable, "-Bm", "examples.serve.export", checkpoint, folder, *options)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.check_tokens(folder, count=20 - len(PROMPT), checkpoint=checkpoint)

    @unittest.skipUnless(importlib.util.find_spec("tokenizers"), "`make venv` installs tokenizers")
    def test_text_in_and_out(self):
        from tokenizers import Tokenizer, models, pre_tokenizers

        words = [f"w{token}" for token in range(reference.VOCABULARY)]
        tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.save(str(CHECKPOINT / "tokenizer.json"))
        text = " ".join(words[token] for token in PROMPT)
        arguments = CHECKPOINT, programs(2), text, "--count=5", f"--generate='{GENERATE}'"
        done = run(sys.executable, "-Bm", "examples.serve.complete", *arguments)
        expected = PROMPT + reference.greedy_tokens(WEIGHTS, PROMPT, 5)
        self.assertEqual(done.stdout, " ".join(words[t] for t in expected) + "\n", done.stderr)

    def test_export_refuses_what_it_cannot_do(self):
        model = gpt2.read_model(CHECKPOINT)
        for sizes, message in [
            ((3, 32, 8), "3 devices cannot share 4 heads"),
            ((2, 64, 8), "the model has 32 positions"),
            ((2, 32, 5), "multiple of the block"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(ValueError, message):
                export.lower_programs(model, *sizes)
        variant = shutil.copytree(CHECKPOINT, Path("variant"))
        config = json.loads((variant / "config.json").read_text())
        (variant / "config.json").write_text(json.dumps(config | {"activation_function": "relu"}))
        with self.assertRaisesRegex(ValueError, "activation_function is relu"):
            gpt2.read_model(variant)

    def test_generate_refuses_bad_input(self):
        prefill, decode = programs(2) / "prefill.mexe", programs(2) / "decode.mexe"
        lacking = {name: x for name, x in WEIGHTS.items() if name != "ln_f.bias"}
        reference.save_checkpoint(Path("lacking"), lacking)
        for arguments, message in [
            ((prefill, decode, CHECKPOINT, "4", "101"), "a token must be from 0 to 100"),
            ((prefill, decode, CHECKPOINT, "32", "1"), "COUNT must be from 1 to 31"),
            ((prefill, decode, CHECKPOINT, "1", *"1" * 32), "the context is 32"),
            ((prefill, decode, "lacking", "4", "1"), "ln_f.bias"),
            ((prefill, "absent.mexe", CHECKPOINT, "4", "1"), "absent.mexe"),
            ((programs(1) / "prefill.mexe", decode, CHECKPOINT, "4", "1"), "not exported together"),
        ]:
            with self.subTest(message):
                done = run(GENERATE, *arguments)
                self.assertEqual((done.returncode, done.stdout), (1, ""))
                self.assertIn(message, done.stderr)


if __name__ == "__main__":
    unittest.main()
