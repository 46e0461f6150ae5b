"""Takes the graph that PyTorch/XLA has recorded, with names and donations, and traces without data.

PyTorch/XLA has no public way to do either, so this uses its private module.
"""

import copy
import dataclasses
import gc
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch_xla
from torch_xla.core.xla_builder import create_placeholder_tensor

from meshc._compiler import Argument, Error, Source

XLAC = torch_xla._XLAC

Named = Iterator[tuple[str, torch.Tensor]]


@dataclasses.dataclass(frozen=True, repr=False)
class Graph:
    """A step of PyTorch/XLA's, for `meshc.report` and `meshc.compile`.

    Attributes:
        module: An HLO proto, which the command line takes too. It has no names or donations.
        arguments: For each of its parameters, the name and the result that replaces it.
        results: The name of each result.
    """

    module: bytes
    arguments: tuple[Argument, ...]
    results: tuple[str, ...]

    def source(self) -> Source:
        return Source("step", self.module, self.arguments)


def _joined(prefix: str, name: object) -> str:
    return f"{prefix}.{name}" if prefix else str(name)


def _leaves(value: object, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, _joined(name, key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _leaves(item, _joined(name, index))
    else:
        yield name, value


def _in_module(module: torch.nn.Module, prefix: str) -> Named:
    for name, parameter in module.named_parameters(prefix):
        yield name, parameter
        if parameter.grad is not None:
            yield f"grad.{name}", parameter.grad
    yield from module.named_buffers(prefix)


def _in_optimizer(optimizer: torch.optim.Optimizer, names: Mapping[int, str]) -> Named:
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    for index, parameter in enumerate(parameters):
        name = names.get(id(parameter), f"parameter{index}")
        yield name, parameter
        for key, value in optimizer.state.get(parameter, {}).items():
            if isinstance(value, torch.Tensor):
                yield f"{key}.{name}", value


def named_tensors(
    values: tuple[object, ...], named: Mapping[str, object]
) -> dict[str, torch.Tensor]:
    """Each tensor once. A lone module's have the names that its checkpoint gives them."""
    leaves = [leaf for i, value in enumerate(values) for leaf in _leaves(value, f"input{i}")]
    leaves += _leaves(named, "")
    modules = [(name, leaf) for name, leaf in leaves if isinstance(leaf, torch.nn.Module)]
    found: dict[str, torch.Tensor] = {}
    names: dict[int, str] = {}

    def add(pairs: Named) -> None:
        for name, tensor in pairs:
            if id(tensor) not in names:
                unique = names[id(tensor)] = name if name not in found else f"{name}.{len(found)}"
                found[unique] = tensor

    for name, module in modules:
        add(_in_module(module, name if len(modules) > 1 else ""))
    for name, leaf in leaves:
        if isinstance(leaf, torch.optim.Optimizer):
            add(_in_optimizer(leaf, names))
        elif isinstance(leaf, torch.Tensor):
            add(iter([(name, leaf)]))
    return found


def _origin_of(tensor: torch.Tensor) -> int:
    """The id by which the graph knows the data that the tensor had before any update in place."""
    found = re.search(r"^AliasID: (\d+)", XLAC._get_xla_tensor_debug_info(tensor), re.MULTILINE)
    return int(found[1]) if found else -2


def _pending_origins() -> set[int]:
    live = [o for o in gc.get_objects() if issubclass(type(o), torch.Tensor) and o.is_xla]
    is_pending = XLAC._check_tensor_need_materialization(live)
    return {_origin_of(tensor) for tensor, pending in zip(live, is_pending, strict=True) if pending}


_former_origins: dict[int, int] = {}


def _input_origins(roots: list[torch.Tensor], known: list[torch.Tensor]) -> list[int]:
    """By parameter.

    Asking gives new ids to the data of all but the known tensors that have not been updated. So
    this remembers the old ones, and makes the donations that PyTorch/XLA would then miss.
    """
    found, inputs = XLAC._get_tensors_xla_device_data_node(roots, known)
    origins = [_former_origins.get(origin, origin) for origin in found]
    replaced = _pending_origins()
    for origin, data in zip(origins, inputs, strict=True):
        _former_origins[XLAC._xla_get_tensor_id(data)] = origin
        if origin in replaced:
            XLAC._set_buffer_donation(data, True)
    return origins


def graph_of(tensors: Mapping[str, torch.Tensor]) -> Graph:
    on_device = {name: tensor for name, tensor in tensors.items() if tensor.is_xla}
    is_pending = XLAC._check_tensor_need_materialization(list(on_device.values()))
    results = [name for name, pending in zip(on_device, is_pending, strict=True) if pending]
    if not results:
        raise Error(
            "none of these tensors has anything left to compute: take them after the step, and "
            "before torch_xla.sync() or anything that reads a value"
        )
    results.sort(key=lambda name: XLAC._xla_get_tensor_id(on_device[name]))  # As a sync has them.
    roots = [on_device[name] for name in results]
    context = XLAC.lowering.LoweringContext("step")
    context.build(roots)
    names = {_origin_of(tensor): name for name, tensor in on_device.items()}
    numbers = {name: number for number, name in enumerate(results)}
    origins = _input_origins(roots, list(on_device.values()))
    arguments = [Argument(names.get(o), numbers.get(names.get(o, ""), -1)) for o in origins]
    return Graph(context.hlo(), tuple(arguments), tuple(results))


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """On the device, with the same shape and sharding, and no data."""
    made: torch.Tensor = create_placeholder_tensor(tensor.shape, tensor.dtype)
    if tensor.is_xla and "devices" in XLAC._get_xla_sharding_spec(tensor):
        XLAC._xla_annotate_custom_sharding(made, XLAC._get_xla_op_sharding(tensor))
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(made, tensor.requires_grad) if is_parameter else made


def _without_data(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Inputs keep their data if they have any, since models branch on masks and token ids."""
    inputs = {id(leaf) for _, leaf in _leaves(values, "")}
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
        leaf for _, leaf in _leaves(values, "") if isinstance(leaf, torch.optim.Optimizer)
    ]
    if not all(optimizer.state for optimizer in optimizers):  # The first step makes the state.
        step(*values)
        values = _without_data(values)
    output = step(*values)
    return graph_of(named_tensors(values, {"output": output}))


def trace(step: Callable[..., object], values: tuple[Any, ...]) -> Graph:
    had_debug = XLAC._get_ir_debug()
    XLAC._set_ir_debug(True)  # For source lines.
    try:
        return _record(step, values)
    finally:
        XLAC._set_ir_debug(had_debug)
        gc.collect()  # The next sync would try to compute any copy that is still alive.
