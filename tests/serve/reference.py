"""A small GPT-2 with random weights, and its forward pass in plain NumPy, with no cache."""

import json

import numpy as np
from safetensors.numpy import save_file

LAYERS, HEADS, HIDDEN, VOCABULARY, POSITIONS = 2, 4, 64, 101, 32
EPSILON = 1e-5


def random_weights():
    rng = np.random.default_rng(0)
    weights = {
        "wte.weight": rng.normal(size=(VOCABULARY, HIDDEN)),
        "wpe.weight": rng.normal(0, 2, (POSITIONS, HIDDEN)),
    }

    def add_norm(name):
        weights[f"{name}.weight"] = rng.normal(1, 0.2, HIDDEN)
        weights[f"{name}.bias"] = rng.normal(0, 0.2, HIDDEN)

    def add_linear(name, rows, columns):
        # Large enough that the next token depends on the layers, and not just on the last token.
        weights[f"{name}.weight"] = rng.normal(0, 2 * rows**-0.5, (rows, columns))
        weights[f"{name}.bias"] = rng.normal(0, 0.2, columns)

    for i in range(LAYERS):
        add_norm(f"h.{i}.ln_1")
        add_linear(f"h.{i}.attn.c_attn", HIDDEN, 3 * HIDDEN)
        add_linear(f"h.{i}.attn.c_proj", HIDDEN, HIDDEN)
        add_norm(f"h.{i}.ln_2")
        add_linear(f"h.{i}.mlp.c_fc", HIDDEN, 4 * HIDDEN)
        add_linear(f"h.{i}.mlp.c_proj", 4 * HIDDEN, HIDDEN)
        # The real checkpoint has this mask, which is no argument of the programs.
        weights[f"h.{i}.attn.bias"] = np.tri(POSITIONS)[None, None]
    add_norm("ln_f")
    return {name: weight.astype(np.float32) for name, weight in weights.items()}


def save_checkpoint(folder, weights, prefix=""):
    """In Hugging Face's sharded form."""
    folder.mkdir()
    config = {
        "model_type": "gpt2",
        "n_layer": LAYERS,
        "n_head": HEADS,
        "n_embd": HIDDEN,
        "vocab_size": VOCABULARY,
        "n_positions": POSITIONS,
        "layer_norm_epsilon": EPSILON,
    }
    (folder / "config.json").write_text(json.dumps(config))
    weight_map = {}
    for part in range(3):
        file = f"model-{part + 1:05}-of-00003.safetensors"
        tensors = {prefix + name: weights[name] for name in list(weights)[part::3]}
        save_file(tensors, folder / file, metadata={"format": "pt"})
        weight_map |= dict.fromkeys(tensors, file)
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def last_logits(weights, tokens):
    def norm(name, x):
        standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + EPSILON)
        return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def head(q, k, v):
        odds = np.tril(np.exp(q @ k.T / np.sqrt(q.shape[1])))
        return odds / odds.sum(1, keepdims=True) @ v

    x = weights["wte.weight"][tokens].astype(np.float64) + weights["wpe.weight"][: len(tokens)]
    for i in range(LAYERS):
        parts = np.hsplit(linear(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x)), 3 * HEADS)
        x += linear(f"h.{i}.attn.c_proj", np.hstack([head(*parts[h::HEADS]) for h in range(HEADS)]))
        y = linear(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x))
        gelu = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
        x += linear(f"h.{i}.mlp.c_proj", gelu)
    return weights["wte.weight"] @ norm("ln_f", x)[-1]


def greedy_tokens(weights, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        logits = last_logits(weights, tokens)
        second, best = np.sort(logits)[-2:]
        assert best - second > 1e-2, "rounding could choose either token; use another prompt"
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :]
