"""FSDP with tensor parallelism. At every step a device holds what the plan says.

PJRT_DEVICE=MESHC MESHC_DEVICES=4 python -m examples.pytorch.fsdp_tensor_parallel
"""

from collections.abc import Iterator

import torch
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr

import meshc.torch
from examples.pytorch.decoder import Decoder, random_tokens, step

COLUMNS, ROWS = ("model", "fsdp"), ("fsdp", "model")
SPECS = {"q": COLUMNS, "k": COLUMNS, "v": COLUMNS, "up": COLUMNS, "o": ROWS, "down": ROWS}


def train(steps: int = 5) -> Iterator[tuple[float, int, int]]:
    """Gives each step's loss, its planned peak, and the most that device 0 has held so far."""
    xr.use_spmd()
    shape = xr.global_runtime_device_count() // 2, 2
    mesh = xs.HybridMesh(ici_mesh_shape=shape, axis_names=("fsdp", "model"))
    model = Decoder(layers=2, width=128).to("xla")
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            xs.mark_sharding(weight, mesh, SPECS.get(name.split(".")[-2], (None, ROWS)))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        tokens = random_tokens(8, 32).to("xla")
        xs.mark_sharding(tokens, mesh, ("fsdp", None))
        loss = step(model, optimizer, tokens)
        planned = meshc.report(meshc.torch.pending(model, optimizer, loss=loss))
        torch_xla.sync()
        yield loss.item(), planned.figures["peak_bytes"], meshc.torch.memory_stats().peak_bytes


if __name__ == "__main__":
    for loss, planned, held in train():
        print(f"loss {loss:.4f}, planned {planned}, held {held}")
