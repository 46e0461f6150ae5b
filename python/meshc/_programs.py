"""Turns what a caller has in hand into something that the compiler reads."""

import io
import os
import sys
from typing import TYPE_CHECKING, TypeAlias, cast

from meshc._compiler import Error, Source

if TYPE_CHECKING:
    import jax
    import torch

    from meshc._torch_graphs import Graph

Program: TypeAlias = (
    "jax.stages.Lowered | jax.stages.Traced | jax.export.Exported"
    " | Graph | torch.Tensor | tuple[object, ...] | list[object] | bytes | str | os.PathLike[str]"
)

# The one that the plugin asks JAX for (pjrt/api.c), so that both plan the same module.
_STABLEHLO_VERSION = "1.13.0"


def source_of(program: Program) -> Source:
    if isinstance(program, bytes | bytearray):
        return Source("<bytes>", bytes(program))
    if isinstance(program, str) and "\n" in program:
        raise TypeError("a str is a path; give HLO text as bytes, or the lowered function itself")
    if isinstance(program, str | os.PathLike):
        return Source(os.fsdecode(program))
    if "jax" in sys.modules:  # Or else the program cannot be one of JAX's objects.
        import jax

        if isinstance(program, jax.stages.Traced):
            program = program.lower()
        if isinstance(program, jax.stages.Lowered):
            return _serialize(program)
        if isinstance(program, jax.export.Exported):
            return _unwrap(program)
    if "torch_xla" in sys.modules:
        from meshc._torch_graphs import Graph, graph_of, named_tensors

        if isinstance(program, Graph):
            return program.source()
        if tensors := named_tensors((program,), {}):
            return graph_of(tensors).source()
    raise TypeError(
        "the program must be a lowered function, as in jax.jit(f).lower(*arguments), a traced or "
        f"exported one, a graph of PyTorch/XLA's, bytes or a path, but is of type "
        f"{type(program).__name__}"
    )


def _serialize(lowered: "jax.stages.Lowered") -> Source:
    from jax.extend.mlir import ir, serialize_portable_artifact

    # Unlike StableHLO's function of that name, it works on a copy, and expands CHLO's ops.
    module = cast(ir.Module, lowered.compiler_ir("stablehlo"))
    contents = io.BytesIO()
    module.operation.write_bytecode(contents)
    name = ir.StringAttr(module.operation.attributes["sym_name"]).value
    with_shardy_dialect = True
    artifact = serialize_portable_artifact(
        contents.getvalue(), _STABLEHLO_VERSION, with_shardy_dialect
    )
    return Source(name, artifact)


def _unwrap(exported: "jax.export.Exported") -> Source:
    if len(exported.platforms) > 1:
        raise Error(
            f"{exported.fun_name} is exported for {' and '.join(exported.platforms)}, so it has "
            "an extra argument that chooses among them; export it for one platform"
        )
    return Source(exported.fun_name, exported.mlir_module_serialized)
