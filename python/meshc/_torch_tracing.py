"""Records a PyTorch/XLA step on copies of its arguments that have no weights."""

import copy
import gc
import re
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch_xla.core.xla_builder import create_placeholder_tensor

from meshc._compiler import Error
from meshc._torch_graphs import (
    XLAC,
    Graph,
    graph_of,
    inputs_of,
    leaves_of,
    live_tensors,
    named_tensors,
    pending_among,
)

# The functions for which PyTorch/XLA has to compute an argument. Indexing does, for a mask.
_READERS = re.compile(
    "item|tolist|numpy|cpu|equal|allclose|(is_)?nonzero|argwhere|masked_select|unique.*|bincount"
    "|__(bool|int|float|index|format|repr|contains)__"
)

_UNTRACEABLE = (
    "the step reads a value that depends on a weight, uses an op that PyTorch/XLA leaves to the "
    "CPU, or calls torch_xla.sync(), so it cannot be traced without weights"
)

_NOT_PASSED = (
    "the step uses a weight that is not among its arguments, which tracing it would change: pass "
    "it every module and optimizer that it uses"
)
_KEPT = (
    "the step stores a tensor that depends on a weight outside its arguments, and a traced tensor "
    "has no value: return it instead"
)


def _needs_stand_in(tensors: list[torch.Tensor], known: list[torch.Tensor]) -> bool:
    return bool(tensors) and any(
        XLAC._is_placecholder(data) for _, data in inputs_of(tensors, known)
    )


def _copy_of(tensor: torch.Tensor, with_data: bool) -> torch.Tensor:
    """On the device, with the same shape and sharding. One without data is a stand-in."""
    made = (
        tensor.cpu().to("xla")
        if with_data
        else create_placeholder_tensor(tensor.shape, tensor.dtype)
    )
    if tensor.is_xla and "devices" in XLAC._get_xla_sharding_spec(tensor):
        mark = XLAC._xla_mark_sharding if with_data else XLAC._xla_annotate_custom_sharding
        mark(made, XLAC._get_xla_op_sharding(tensor))
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(made, tensor.requires_grad) if is_parameter else made


def _has_data(tensor: torch.Tensor) -> bool:
    return not (tensor.is_meta or (tensor.is_xla and _needs_stand_in([tensor], [tensor])))


def _without_data(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Inputs keep their data if they have any, since models branch on masks and token ids."""
    inputs = {id(leaf) for _, leaf in leaves_of(values, "")}
    made: dict[int, Any] = {}
    tensors = named_tensors(values, {}).values()
    for tensor in tensors:
        if id(tensor) in inputs and not tensor.requires_grad and _has_data(tensor):
            made[id(tensor)] = _copy_of(tensor, with_data=True)
        elif tensor.dim() or tensor.device.type != "cpu":  # Optimizers count steps on the CPU.
            made[id(tensor)] = _copy_of(tensor, with_data=False)
    for tensor in tensors:
        if id(tensor) in made and tensor.is_leaf:
            made[id(tensor)].grad = made.get(id(tensor.grad))
    return copy.deepcopy(values, made)


def _record(step: Callable[..., object], values: tuple[Any, ...]) -> Graph:
    guard = _OnlyWhatHasData()
    values = _without_data(values)
    names = named_tensors(values, {}).keys()
    output = guard.run(step, values)
    if named_tensors(values, {}).keys() - names:  # A first step makes state, or leaves gradients.
        values = _without_data(values)
        output = guard.run(step, values)
    return graph_of(named_tensors(values, {"output": output}))


def _read_by(name: str, arguments: tuple[object, ...]) -> list[torch.Tensor]:
    is_indexing = name in ("__getitem__", "__setitem__")
    if not (is_indexing or _READERS.fullmatch(name) or (name == "where" and len(arguments) == 1)):
        return []
    leaves = (leaf for _, leaf in leaves_of(arguments[1] if is_indexing else arguments, ""))
    tensors = [leaf for leaf in leaves if getattr(leaf, "is_xla", False)]
    return [tensor for tensor in tensors if tensor.dtype == torch.bool or not is_indexing]


class _OnlyWhatHasData(torch.overrides.TorchFunctionMode):
    """Lets a function run a graph if that needs no stand-in, on which PyTorch/XLA would crash."""

    def __init__(self) -> None:
        super().__init__()
        self._real_weights = {id(t): t for t in live_tensors() if isinstance(t, torch.nn.Parameter)}

    def run(self, step: Callable[..., object], values: tuple[Any, ...]) -> object:
        could_run = XLAC._get_allow_execution()
        XLAC._set_allow_execution(False)
        try:
            with self:
                return step(*values)
        finally:
            XLAC._set_allow_execution(could_run)

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: tuple[object, ...] = (),
        keywords: dict[str, object] | None = None,
    ) -> object:
        if any(id(leaf) in self._real_weights for _, leaf in leaves_of((arguments, keywords), "")):
            raise Error(_NOT_PASSED)
        read = _read_by(function.__name__, arguments)
        if _needs_stand_in(read, []):
            raise Error(_UNTRACEABLE)
        XLAC._set_allow_execution(bool(read))
        try:
            return function(*arguments, **keywords or {})
        finally:
            XLAC._set_allow_execution(False)


def _clear_survivors(untouched: set[int]) -> bool:
    """Whether any tensor still needed a stand-in. The next sync would crash on computing it."""
    gc.collect()
    live = [tensor for tensor in live_tensors() if tensor.is_xla]
    changed = [t for t in pending_among(live) if XLAC._xla_get_tensor_id(t) not in untouched]
    survivors = [tensor for tensor in changed if _needs_stand_in([tensor], live)]
    for tensor in survivors:  # A swap also drops what autograd has saved for it.
        zeros = torch.zeros(tensor.shape, dtype=tensor.dtype, device="xla")
        torch._C._swap_tensor_impl(tensor, zeros)
    return bool(survivors)


def trace(step: Callable[..., object], values: tuple[Any, ...]) -> Graph:
    had_debug, seed = XLAC._get_ir_debug(), XLAC._xla_get_rng_seed("")
    pending_before = set(map(XLAC._xla_get_tensor_id, pending_among(live_tensors())))
    XLAC._set_ir_debug(True)  # For source lines.
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            # A copy of an optimizer lacks the hook with which a scheduler checks the order.
            warnings.filterwarnings("ignore", "Seems like `optimizer.step")
            graph = _record(step, values)
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # They hold the copies.
        if "Unexpected execution" in str(error):
            raise Error(_UNTRACEABLE) from error
        raise
    finally:
        XLAC._set_ir_debug(had_debug)
        XLAC._xla_set_rng_seed(seed, "")
        had_survivors = _clear_survivors(pending_before)
    if had_survivors:
        raise Error(_KEPT)
    return graph
