"""Reports made by hand, for cases that need exact figures or that no small module gives."""

import json
import re

MIB = 1 << 20
DATA_ELEMENT = re.compile(r'(?<=<script id="report" type="application/json">).*?(?=</script>)')


def report_in(page):
    return json.loads(DATA_ELEMENT.search(page).group())


def with_report(page, report):
    return DATA_ELEMENT.sub(lambda _: json.dumps(report).replace("<", "\\u003c"), page)


def place(line):
    return {"source_file": "model.py", "source_line": line}


def buffer(name, size, first_step, last_step, **fields):
    return {
        "name": name,
        "space": "temp",
        "offset": 0,
        "bytes": size,
        "first_step": first_step,
        "last_step": last_step,
        "kind": "temporaries",
        "padding_bytes": 0,
        "shape": f"u8[{size}]",
        "global_shape": "",
        "global_dims": [],
        "sharding": "",
        "tiling": [],
        "pieces": 0,
        "op": "add",
        "op_name": "",
        "uses": sorted({first_step, last_step}),
        **place(1),
        **fields,
    }


def sharded(dims, *axes_of_dims):
    """A buffer's fields for a tensor whose dimensions are split over (name, size, stride) axes."""
    keys = "name", "size", "stride"
    return {
        "global_shape": f"u8{dims}",
        "global_dims": dims,
        "tiling": [
            {"axes": [dict(zip(keys, axis, strict=True)) for axis in axes]} for axes in axes_of_dims
        ],
    }


def alive_at(buffers, step):
    return [b for b in buffers if b["first_step"] <= step <= b["last_step"]]


def report(buffers, steps, mesh=None, **fields):
    """Step n of its schedule comes from line 100 + n."""
    starts = sorted({0, *(b["first_step"] for b in buffers)})
    peak_step = max(starts, key=lambda step: sum(b["bytes"] for b in alive_at(buffers, step)))
    kinds = {}
    for b in alive_at(buffers, peak_step):
        kinds[b["kind"]] = kinds.get(b["kind"], 0) + b["bytes"]
    step = {"op": "dot", "op_name": "", "nanoseconds": 1000, "trips": 1, "is_backward": False}
    ends = [b["offset"] + b["bytes"] for b in buffers if b["space"] == "temp"]
    figures = "reserve_bytes", "wire_bytes", "flops", "exposed_nanoseconds", "unfitted_peak_bytes"
    return {
        "name": "by_hand",
        "target": "cpu",
        "mesh": [{"name": name, "size": size} for name, size in (mesh or {}).items()],
        "peak_bytes": sum(kinds.values()),
        "arena_bytes": max(ends, default=0),
        "steps": steps,
        "peak_step": peak_step,
        "step_nanoseconds": 1000 * steps,
        "kinds": [{"kind": kind, "bytes": size} for kind, size in kinds.items()],
        "buffers": buffers,
        "schedule": [step | place(100 + n) for n in range(steps)],
        **dict.fromkeys(figures, 0),
        **{name: [] for name in ("traffic", "findings", "cures", "moves", "warnings")},
        **fields,
    }


def four_layers(**fields):
    """Ten steps. Layer n saves 1 MiB from step n to step 9 - n, above 6 MiB of logits."""
    saved = [
        buffer(f"layer{n}/mlp", MIB, n, 9 - n, offset=(6 + n) * MIB, kind="activations")
        for n in range(4)
    ]
    weights = buffer("embedding", 2 * MIB, 0, 9, space="argument", kind="weights", uses=[0])
    return report([weights, *saved, buffer("logits", 6 * MIB, 4, 5)], 10, **fields)


def parked(**fields):
    """The four layers, and 1 MiB that leaves for the host in steps 1 to 3 and is back in 6 to 8."""
    made = four_layers(host_bytes=MIB, host_arena_bytes=MIB, **fields)
    on_host = {"space": "host", "host_role": "temp", "kind": "activations"}
    made["buffers"].append(buffer("parked", MIB, 1, 8, **on_host))
    for start, direction in (1, "host"), (6, "device"):
        copy = {"op": f"copy-to-{direction}", **place(50)}
        made["schedule"][start] |= copy | {f"to_{direction}_bytes": MIB}
        made["schedule"][start + 2] |= copy | {"op": f"{copy['op']} wait"}
    return made
