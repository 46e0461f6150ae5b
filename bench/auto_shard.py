"""Sets --auto-shard beside full-size models' own annotations: python -m bench.auto_shard"""

import re
import resource

from bench.fit import GIB, asked_for, export, plan, print_row


def unannotated(module: bytes) -> bytes:
    """Empties every dimension's list of axes. The mesh stays."""
    return re.sub(
        rb"(?<=<@mesh, )\[[^\]]*\]", lambda dims: re.sub(rb"\{[^{}]*\}", b"{}", dims[0]), module
    )


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    meshc, cases = asked_for(__doc__)
    print_row("Program and devices", "Limit", "Peak", "Time", "CPU seconds")
    print_row("---", *["--:"] * 4)
    for case in cases:
        module = export(case.program)
        for limit in case.limits:
            annotated = plan(meshc, module, int(limit * GIB))
            started = cpu_seconds()
            chosen = plan(meshc, unannotated(module), int(limit * GIB), "--auto-shard")
            ratio = chosen["step_nanoseconds"] / annotated["step_nanoseconds"]
            peak = chosen["peak_bytes"] / GIB
            print_row(case.name, f"{limit:g}", peak, f"{ratio:.2f}", round(cpu_seconds() - started))


if __name__ == "__main__":
    main()
