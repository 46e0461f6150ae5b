"""meshc for PyTorch/XLA: its graphs for `meshc.report`, options, and automatic sharding."""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar, Unpack

import numpy as np
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr

from meshc import _api, _environment, _native, _torch_graphs, _torch_tracing, torch_plugin
from meshc._compiler import Error
from meshc._options import Options, settings_of
from meshc._report import Report
from meshc._torch_graphs import XLAC, Graph

__all__ = [
    "Graph",
    "MemoryStats",
    "ShardedStep",
    "auto_shard",
    "memory_stats",
    "pending",
    "set_options",
    "trace",
]

Output = TypeVar("Output")


def set_options(**options: Unpack[Options]) -> None:
    """Sets the options of the graphs that are compiled from now on, in place of earlier calls'.

    They come after those in MESHC_OPTIONS. PyTorch/XLA does not compile a graph twice.
    """
    torch_plugin.set_defaults(settings_of(options))


class MemoryStats(NamedTuple):
    bytes_in_use: int
    peak_bytes: int
    limit_bytes: int


def memory_stats(device: int = 0) -> MemoryStats:
    """Of one of this process's devices. Unlike PyTorch/XLA's own, it works in SPMD mode."""
    XLAC._init_computation_client()
    figures = [ctypes.c_int64() for _ in MemoryStats._fields]
    torch_plugin.call("memory_stats", device, *map(ctypes.byref, figures))
    return MemoryStats(*(figure.value for figure in figures))


def pending(*values: object, **named: object) -> Graph:
    """What the next `torch_xla.sync()` would run for these modules, optimizers and tensors.

    They may be in lists, dicts and dataclasses. Nothing is run. Source lines need XLA_IR_DEBUG=1.
    """
    return _torch_graphs.graph_of(_torch_graphs.named_tensors(values, named))


def trace(step: Callable[..., object], *arguments: object) -> Graph:
    """The graph of `step(*arguments)`, made on copies that have no weights.

    The arguments stay as they are, and may be on any device, "meta" included. The step must take
    every module, optimizer and scheduler that it uses as an argument, and must not read or keep a
    value that depends on a weight, or call `torch_xla.sync()`.
    """
    return _torch_tracing.trace(step, arguments)


class ShardedStep(Generic[Output]):
    """A step that shards its arguments as `report` says, and then runs."""

    def __init__(self, step: Callable[..., Output], report: Report) -> None:
        functools.update_wrapper(self, step)
        self.report = report
        self._step = step
        axes = report.figures["mesh"] or [{"name": "only", "size": 1}]  # For a single device.
        sizes = tuple(axis["size"] for axis in axes)
        self._mesh = xs.Mesh(np.arange(np.prod(sizes)), sizes, tuple(axis["name"] for axis in axes))
        self._specs = {
            buffer["name"]: tuple(
                tuple(axis["name"] for axis in split["axes"]) or None for split in buffer["tiling"]
            )
            for buffer in report.figures["buffers"]
            if buffer["space"] == "argument" and buffer["tiling"]
        }

    def __call__(self, *arguments: object, **keywords: object) -> Output:
        if keywords:  # The trace knows its arguments by position.
            bound = inspect.signature(self._step).bind(*arguments, **keywords)
            arguments, keywords = bound.args, bound.kwargs
        self._mark(arguments)
        output = self._step(*arguments, **keywords)
        self._mark(arguments)  # An optimizer makes its state in its first step.
        return output

    def _mark(self, arguments: tuple[object, ...]) -> None:
        for name, tensor in _torch_graphs.named_tensors(arguments, {}).items():
            if name not in self._specs:
                continue
            if not tensor.is_xla:
                raise Error(f'{name} is on the device "{tensor.device}"; move it to "xla"')
            if not XLAC._get_xla_sharding_spec(tensor):
                xs.mark_sharding(tensor, self._mesh, self._specs[name])


def _devices_at_hand() -> dict[str, Any]:
    client = _environment.client_options()
    has_gpus = client.get("platform") != "cpu" and _native.library("runtime").meshc_count_gpus()
    return {
        "target": "native" if has_gpus else "cpu",
        "hbm_limit": client.get("memory_limit"),
        "mesh": xr.global_runtime_device_count(),
    }


def auto_shard(
    step: Callable[..., Output], *arguments: object, **options: Unpack[Options]
) -> ShardedStep[Output]:
    """Chooses shardings for the devices at hand, and gives a step that applies them.

    Takes what `trace` takes, and options for the search. Call it after `use_spmd()` and before the
    model is first used, since until then PyTorch/XLA keeps the weights on the host. Raises
    `meshc.DoesNotFitError` if no sharding fits.
    """
    if not xr.is_spmd():
        raise Error("call torch_xla.runtime.use_spmd() first, before any tensor is on the device")
    settings = {**_devices_at_hand(), "auto_shard": True, "boundary": "padded", **options}
    return ShardedStep(step, _api.fitting_report(trace(step, *arguments), settings))
