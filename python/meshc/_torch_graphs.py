"""Takes the graph that PyTorch/XLA has recorded, with names and donations.

PyTorch/XLA has no public way to do that, so this uses its private module.
"""

import dataclasses
import gc
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch_xla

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


def leaves_of(value: object, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves_of(item, _joined(name, key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves_of(item, _joined(name, index))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type | torch.nn.Module):
        for field in dataclasses.fields(value):
            yield from leaves_of(getattr(value, field.name, None), _joined(name, field.name))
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
    leaves = [leaf for i, value in enumerate(values) for leaf in leaves_of(value, f"input{i}")]
    leaves += leaves_of(named, "")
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


def live_tensors() -> list[torch.Tensor]:
    live = [o for o in gc.get_objects() if issubclass(type(o), torch.Tensor)]
    for tensor in live:  # One that only autograd holds could otherwise be freed while in the list.
        tensor._fix_weakref()
    return live


def pending_among(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    on_device = [tensor for tensor in tensors if tensor.is_xla]
    return list(itertools.compress(on_device, XLAC._check_tensor_need_materialization(on_device)))


_former_origins: dict[int, int] = {}


def inputs_of(
    roots: list[torch.Tensor], known: list[torch.Tensor]
) -> list[tuple[int, torch.Tensor]]:
    """The origin and the data of each parameter.

    Asking gives new ids to the data of all but the known tensors that have not been updated, so
    this remembers the old ones.
    """
    found, inputs = XLAC._get_tensors_xla_device_data_node(roots, known)
    origins = [_former_origins.get(origin, origin) for origin in found]
    _former_origins.update(zip(map(XLAC._xla_get_tensor_id, inputs), origins, strict=True))
    return list(zip(origins, inputs, strict=True))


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
    replaced, arguments = set(map(_origin_of, pending_among(live_tensors()))), []
    for origin, data in inputs_of(roots, list(on_device.values())):
        arguments.append(Argument(names.get(origin), numbers.get(names.get(origin, ""), -1)))
        if origin in replaced:  # With its new id, the next sync would not see that.
            XLAC._set_buffer_donation(data, True)
    return Graph(context.hlo(), tuple(arguments), tuple(results))
