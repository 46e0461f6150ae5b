"""Checks that the C program's tokens are those of Hugging Face transformers on PyTorch's CPU."""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

import jax
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from examples.serve import driver, export, gpt2

COUNT = 64
PROMPTS = (
    "The",
    "A compiler is a program that",
    "Le café près de la gare coûte 3 €, et",
    # This one takes more than one block of prefill.
    "The ferry left the harbour an hour late, with forty passengers, two goats and a piano on "
    "board. By noon the fog had lifted, the goats had found the piano, and the captain, who had "
    "never liked music, was heard to say",
)


def reference_tokens(checkpoint: Path) -> list[tuple[list[int], list[int]]]:
    """Each prompt's tokens, and those that follow, even past an end-of-text token."""
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    pairs = []
    for text in PROMPTS:
        inputs = tokenizer(text, return_tensors="pt")
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=COUNT)[0].tolist()
        pairs.append((inputs["input_ids"][0].tolist(), tokens[-COUNT:]))
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--devices", type=export.positive, nargs="+", default=[1, 2, 4])
    parser.add_argument("--meshc", type=Path, default=Path("build/meshc"))
    parser.add_argument("--generate", type=shlex.split, default="build/examples/serve/generate")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", max(options.devices))

    model = gpt2.read_model(options.checkpoint)
    references = reference_tokens(options.checkpoint)
    all_equal = True
    for devices in options.devices:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            programs = export.lower_programs(model, devices, model.positions)
            export.compile_programs(programs, folder, options.meshc)
            for prompt, expected in references:
                run = driver.generate(options.generate, folder, options.checkpoint, prompt, COUNT)
                equal = sum(a == b for a, b in zip(run.tokens, expected, strict=True))
                print(f"{devices} devices, a prompt of {len(prompt)}: {equal} of {COUNT} are equal")
                all_equal &= equal == COUNT
    sys.exit(0 if all_equal else 1)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as problem:
        sys.exit(f"verify: {problem}")
