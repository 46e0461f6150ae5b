"""Records a PyTorch/XLA step on copies of its arguments that have no weights."""

import copy
import gc
import re
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch_xla.core.xla_builder import create_placeholder_tensor

from meshc._compiler import Error
from meshc._torch_graphs import XLAC, Graph, graph_of, inputs_of, leaves_of, named_tensors

# The functions for which PyTorch/XLA has to compute an argument. Indexing does, for a mask.
_READERS = re.compile(
    "item|tolist|numpy|cpu|equal|allclose|(is_)?nonzero|argwhere|masked_select|unique.*|bincount"
    "|__(bool|int|float|index|format|repr|contains)__"
)

_UNTRACEABLE = (
    "the step reads a value that depends on a weight, uses an op that PyTorch/XLA leaves to the "
    "CPU, or calls torch_xla.sync(), so it cannot be traced without weights"
)


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """On the device, with the same shape and sharding, and no data."""
    made: torch.Tensor = create_placeholder_tensor(tensor.shape, tensor.dtype)
    if tensor.is_xla and "devices" in XLAC._get_xla_sharding_spec(tensor):
        XLAC._xla_annotate_custom_sharding(made, XLAC._get_xla_op_sharding(tensor))
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(made, tensor.requires_grad) if is_parameter else made


def _without_data(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Inputs keep their data if they have any, since models branch on masks and token ids."""
    inputs = {id(leaf) for _, leaf in leaves_of(values, "")}
    made: dict[int, Any] = {}
    for tensor in named_tensors(values, {}).values():
        if id(tensor) in inputs and not tensor.is_meta and not tensor.requires_grad:
            made[id(tensor)] = tensor.to("xla")
        elif tensor.dim() or tensor.device.type != "cpu":  # Optimizers count steps on the CPU.
            made[id(tensor)] = _stand_in(tensor)
    return copy.deepcopy(values, made)


def _record(step: Callable[..., object], values: tuple[Any, ...]) -> Graph:
    values = _without_data(values)
    optimizers = [
        leaf for _, leaf in leaves_of(values, "") if isinstance(leaf, torch.optim.Optimizer)
    ]
    if not all(optimizer.state for optimizer in optimizers):  # The first step makes the state.
        with _OnlyWhatHasData():
            step(*values)
        values = _without_data(values)
    with _OnlyWhatHasData():
        output = step(*values)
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

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: tuple[object, ...] = (),
        keywords: dict[str, object] | None = None,
    ) -> object:
        read = _read_by(function.__name__, arguments)
        if read and any(XLAC._is_placecholder(data) for _, data in inputs_of(read, [])):
            raise Error(_UNTRACEABLE)
        XLAC._set_allow_execution(bool(read))
        try:
            return function(*arguments, **keywords or {})
        finally:
            XLAC._set_allow_execution(False)


def trace(step: Callable[..., object], values: tuple[Any, ...]) -> Graph:
    had_debug, could_run = XLAC._get_ir_debug(), XLAC._get_allow_execution()
    XLAC._set_ir_debug(True)  # For source lines.
    XLAC._set_allow_execution(False)
    try:
        return _record(step, values)
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # They hold the copies.
        if "Unexpected execution" in str(error):
            raise Error(_UNTRACEABLE) from error
        raise
    finally:
        XLAC._set_ir_debug(had_debug)
        XLAC._set_allow_execution(could_run)
        gc.collect()  # The next sync would try to compute any copy that is still alive.
