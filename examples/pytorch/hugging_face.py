"""Trains small Hugging Face models, unchanged, and prints each loss beside eager PyTorch's.

    export PJRT_DEVICE=MESHC MESHC_DEVICES=4
    python -m examples.pytorch.hugging_face llama qwen llava resnet
    MESHC_MEMORY_LIMIT=15MiB python -m examples.pytorch.hugging_face --auto qwen llava

With --auto the batch is 1, the weights alone exceed that limit, and nothing is annotated.
"""

import argparse
import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
import transformers

import meshc.torch

Batch = dict[str, torch.Tensor]

VOCABULARY, LENGTH, IMAGE_SIDE, PATCH_SIDE = 256, 32, 32, 16


def make(kind: str, width: int, batch: int) -> tuple[torch.nn.Module, Batch]:
    torch.manual_seed(0)
    text: dict[str, Any] = {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "use_cache": False,
    }
    text |= {"num_hidden_layers": max(2, width // 64), "vocab_size": VOCABULARY}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = torch.randint(VOCABULARY - 1, (batch, LENGTH))
    words = {"input_ids": tokens, "labels": tokens}
    images = {"pixel_values": torch.randn(batch, 3, IMAGE_SIDE, IMAGE_SIDE)}
    if kind == "llama":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**text)), words
    if kind == "qwen":
        return transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**text)), words
    if kind == "llava":
        vision = transformers.CLIPVisionConfig(
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=4,
            image_size=IMAGE_SIDE,
            patch_size=PATCH_SIDE,
        )
        both = transformers.LlavaConfig(
            vision_config=vision,
            text_config=transformers.LlamaConfig(**text),
            image_token_index=VOCABULARY - 1,
        )
        tokens[:, 1 : 1 + (IMAGE_SIDE // PATCH_SIDE) ** 2] = both.image_token_index
        return transformers.LlavaForConditionalGeneration(both), words | images
    stages = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=10
    )
    return transformers.ResNetForImageClassification(stages), images | {"labels": tokens[:, 0] % 10}


def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batch: Batch) -> torch.Tensor:
    loss: torch.Tensor = model(**batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def annotated(model: torch.nn.Module) -> Callable[..., torch.Tensor]:
    """Splits the matrices both ways, and gives a step that splits the batch."""
    devices = xr.global_runtime_device_count()
    mesh = xs.Mesh(list(range(devices)), (devices // 2, 2), ("data", "model"))
    for weight in model.parameters():
        if weight.dim() > 1:
            xs.mark_sharding(weight, mesh, ("model", "data") + (None,) * (weight.dim() - 2))

    def sharded_step(
        model: torch.nn.Module, optimizer: torch.optim.Optimizer, batch: Batch
    ) -> torch.Tensor:
        for tensor in batch.values():
            xs.mark_sharding(tensor, mesh, ("data",) + (None,) * (tensor.dim() - 1))
        return step(model, optimizer, batch)

    return sharded_step


def train(kind: str, is_auto: bool, steps: int) -> Iterator[tuple[float, float]]:
    eager, batch = make(kind, width=256, batch=1) if is_auto else make(kind, width=64, batch=8)
    print(f"{kind}: {sum(w.nbytes for w in eager.parameters()) / 2**20:.1f} MiB of weights")
    model = copy.deepcopy(eager).to("xla")
    optimizer, eager_optimizer = (torch.optim.AdamW(m.parameters()) for m in (model, eager))
    ours = meshc.torch.auto_shard(step, model, optimizer, batch) if is_auto else annotated(model)
    for _ in range(steps):
        loss = ours(model, optimizer, {name: tensor.to("xla") for name, tensor in batch.items()})
        torch_xla.sync()
        yield loss.item(), step(eager, eager_optimizer, batch).item()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kinds", nargs="+", choices=["llama", "qwen", "llava", "resnet"])
    parser.add_argument("--auto", action="store_true", help="let meshc choose the shardings")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    xr.use_spmd()
    for kind in options.kinds:
        for ours, theirs in train(kind, options.auto, options.steps):
            print(f"loss {ours:.6f} {theirs:.6f}")


if __name__ == "__main__":
    main()
