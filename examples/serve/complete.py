"""Continues a text: turns it into tokens for the C program, and that program's tokens into text."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "checkpoint", type=Path, help="a folder with tokenizer.json and the weights"
    )
    parser.add_argument("programs", type=Path, help="the folder that export.py wrote")
    parser.add_argument("prompt")
    parser.add_argument("--count", type=int, default=64, help="tokens to generate")
    parser.add_argument(
        "--generate",
        type=shlex.split,
        default="build/examples/serve/generate",
        help="the C program, after any launcher such as 'mpirun -n 2'",
    )
    options = parser.parse_args()
    if not options.prompt:
        parser.error("the prompt is empty")

    tokenizer = Tokenizer.from_str((options.checkpoint / "tokenizer.json").read_text("utf-8"))
    prompt = tokenizer.encode(options.prompt).ids
    files = options.programs / "prefill.mexe", options.programs / "decode.mexe", options.checkpoint
    command = [*options.generate, *files, str(options.count), *map(str, prompt)]
    # A character may span tokens, so a token alone may give no text yet.
    stream = DecodeStream(prompt, skip_special_tokens=False)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as generate:
        assert generate.stdout
        for index, line in enumerate(generate.stdout, start=1):
            before = options.prompt if index == 1 else ""
            after = "\n" if index == options.count else ""
            print(before + (stream.step(tokenizer, int(line)) or ""), end=after, flush=True)
    sys.exit(generate.returncode)


if __name__ == "__main__":
    try:
        main()
    except OSError as problem:
        sys.exit(f"complete: {problem}")
