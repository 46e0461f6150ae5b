"""FSDP with activation checkpoints, on devices that divide no dimension evenly. Each further layer
adds only its saved input to the temporaries.

    PJRT_DEVICE=MESHC MESHC_DEVICES=3 python -m examples.pytorch.fsdp_checkpoints
"""

import functools

import torch
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from torch_xla.distributed.fsdp import checkpoint_module
from torch_xla.distributed.fsdp.wrap import transformer_auto_wrap_policy
from torch_xla.experimental.spmd_fully_sharded_data_parallel import SpmdFullyShardedDataParallel

import meshc.torch
from examples.pytorch.decoder import Decoder, Layer, random_tokens, step

BATCH, LENGTH, WIDTH = 8, 64, 64


def train(layers: int, steps: int = 2) -> tuple[list[float], meshc.Report]:
    """Gives the losses, and the report on the last step."""
    xr.use_spmd()
    mesh = xs.get_1d_mesh("fsdp")
    model = SpmdFullyShardedDataParallel(
        Decoder(layers, WIDTH),
        mesh=mesh,
        auto_wrap_policy=functools.partial(
            transformer_auto_wrap_policy, transformer_layer_cls={Layer}
        ),
        auto_wrapper_callable=lambda layer, **options: SpmdFullyShardedDataParallel(
            checkpoint_module(layer), **options
        ),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for _ in range(steps):
        tokens = random_tokens(BATCH, LENGTH).to("xla")
        xs.mark_sharding(tokens, mesh, ("fsdp", None))
        loss = step(model, optimizer, tokens)
        report = meshc.report(meshc.torch.pending(model, optimizer, loss=loss))
        torch_xla.sync()
        losses.append(loss.item())
    return losses, report


if __name__ == "__main__":
    for depth in 2, 4, 8:
        losses, report = train(depth)
        print(f"{depth} layers: {report.figures['temp_bytes']} bytes of temporaries; {losses}")
