"""Stands in for the parts of PyTorch/XLA that work only on TPUs, or that need dynamic shapes."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch_xla.distributed.spmd import HybridMesh, Mesh

_aten = torch.library.Library("aten", "IMPL")  # Its kernels last as long as it does.


def start_hybrid_mesh(
    mesh: Any,
    *,
    ici_mesh_shape: Sequence[int],
    dcn_mesh_shape: Sequence[int] | None = None,
    axis_names: Sequence[str] | None = None,
) -> None:
    """Each `ici` block is of neighbouring devices, as a host's are."""
    inner = mesh.ici_mesh_shape = tuple(ici_mesh_shape)
    outer = mesh.dcn_mesh_shape = tuple(dcn_mesh_shape or [1] * len(inner))
    shape = tuple(across * within for across, within in zip(outer, inner, strict=True))
    order = [dim + side * len(inner) for dim in range(len(inner)) for side in (0, 1)]
    devices = np.arange(np.prod(shape)).reshape(outer + inner).transpose(order)
    Mesh.__init__(mesh, devices.flatten(), shape, axis_names)


def masked_scatter(tensor: torch.Tensor, mask: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """As a gather, whose gradient also stays in the graph. Models put images among tokens so."""
    tensor, mask = torch.broadcast_tensors(tensor, mask)
    if not source.numel():
        return tensor.clone()
    places = (mask.flatten().long().cumsum(0) - 1).clamp(0, source.numel() - 1)
    return torch.where(mask, source.flatten().index_select(0, places).view(mask.shape), tensor)


def masked_scatter_(tensor: torch.Tensor, mask: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    return tensor.copy_(masked_scatter(tensor, mask, source))


def randperm(
    count: int, *, dtype: torch.dtype | None = None, device: torch.device, **_: Any
) -> torch.Tensor:
    """From the device's seed. PyTorch/XLA's own takes none, so every call would give the same."""
    order = torch.randint(1 << 62, (count,), device=device).argsort()
    return order.to(dtype or torch.int64)


def fill() -> None:
    HybridMesh.__init__ = start_hybrid_mesh
    for function in masked_scatter, masked_scatter_:
        _aten.impl(function.__name__, function, "AutogradXLA")
    with warnings.catch_warnings():  # PyTorch warns that this replaces a kernel.
        warnings.simplefilter("ignore")
        _aten.impl("masked_scatter", masked_scatter, "XLA")  # Inference mode skips autograd.
        _aten.impl("randperm", randperm, "XLA")
