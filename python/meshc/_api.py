"""Plans a program, and reports on the plan or compiles it."""

import json
import os
import warnings
from collections.abc import Mapping
from typing import Unpack

from meshc import _compiler
from meshc._options import Options, settings_of
from meshc._programs import Program, source_of
from meshc._report import Report


class DoesNotFitError(_compiler.Error):
    """The best plan found is over the memory limit. `report` says what is in the way."""

    report: Report


def report(program: Program, **options: Unpack[Options]) -> Report:
    """Says how much memory each device needs, and for what. Needs no device.

    `program` is a `jax.stages.Lowered` of any back end, a `jax.stages.Traced`, a
    `jax.export.Exported`, a `meshc.torch.Graph` or PyTorch/XLA tensors that are still to be
    computed, or the path or the contents of a file that `meshc report` takes.
    A plan that does not fit is reported too.
    """
    with _compiler.plan(source_of(program), settings_of(options)) as plan:
        return _report_on(plan)


def compile(program: Program, path: str | os.PathLike[str], **options: Unpack[Options]) -> Report:
    """Writes an executable (.mexe) to `path`, whole or not at all, and returns its report.

    Takes what `report` takes. Raises `DoesNotFitError` for a plan that is over the limit.
    """
    with _compiler.plan(source_of(program), settings_of(options)) as plan:
        result = _report_on(plan)
        for warning in result.warnings:
            warnings.warn(warning, stacklevel=2)
        _require_fit(plan, result)
        plan.compile_to(path)
        return result


def fitting_report(program: Program, options: Mapping[str, object]) -> Report:
    with _compiler.plan(source_of(program), settings_of(options)) as plan:
        result = _report_on(plan)
        _require_fit(plan, result)
        return result


def _require_fit(plan: _compiler.Plan, result: Report) -> None:
    if complaint := plan.why_unfit():
        error = DoesNotFitError(complaint)
        error.report = result
        raise error


def _report_on(plan: _compiler.Plan) -> Report:
    return Report(
        fits=plan.why_unfit() is None,
        figures=json.loads(plan.report("json")),
        warnings=plan.warnings(),
        text=plan.report("text"),
        html=plan.report("html"),
    )
