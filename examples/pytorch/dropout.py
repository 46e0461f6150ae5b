"""Dropout on a sharded batch. Each device makes only its own part of each mask, and the losses are
the same on any number of devices.

    PJRT_DEVICE=MESHC MESHC_DEVICES=4 python -m examples.pytorch.dropout [BATCH]
"""

import sys

import torch
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr

import meshc.torch
from examples.pytorch.decoder import Decoder, random_tokens, step

LENGTH = 32


def train(batch: int) -> tuple[list[float], meshc.torch.Graph]:
    """Gives the losses, and the last step's graph."""
    xr.use_spmd()
    mesh = xs.get_1d_mesh("data")
    model = Decoder(layers=2, dropout=0.1).to("xla")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch_xla.manual_seed(0)
    losses = []
    for _ in range(4):
        tokens = random_tokens(batch, LENGTH).to("xla")
        xs.mark_sharding(tokens, mesh, ("data", None))
        loss = step(model, optimizer, tokens)
        graph = meshc.torch.pending(model, loss=loss)
        torch_xla.sync()
        losses.append(loss.item())
    return losses, graph


if __name__ == "__main__":
    losses, graph = train(int(sys.argv[1]) if sys.argv[1:] else 8)
    print(meshc.report(graph), losses, sep="\n\n")
