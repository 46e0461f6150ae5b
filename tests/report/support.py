"""A small training step with faults to plant, and a way to run the meshc that MESHC names."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

MESHC = Path(os.environ["MESHC"]).resolve()
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SPLIT, WHOLE, TURNED = "[{'x'}, {}]", "[{}, {}]", "[{}, {'x'}]"
FORWARD, BACKWARD, NORM, UPDATE, CONSTRAINT = 10, 20, 30, 40, 50  # Lines of model.py.


def at(line):
    return f'metadata={{op_name="op{line}" source_file="model.py" source_line={line}}}'


def step(
    *,
    layers=4,
    batch=4096,
    width=1024,
    devices=4,
    inputs=SPLIT,
    weights=SPLIT,
    new_weights=None,
    hidden=None,
    donates=True,
    clips=False,
    names=("params['w{}']", "momentum['w{}']"),
):
    """An MLP with momentum. The weights' gradients come last, as they do from JAX."""

    def on(spec):
        return f"{{mesh['x'={devices}], {spec}}}"

    def dot(left, right, dims, line):
        sides = f"lhs_contracting_dims={{{dims[0]}}}, rhs_contracting_dims={{{dims[1]}}}"
        return f"dot({left}, {right}), {sides}, {at(line)}"

    matrix, rows, each = f"f32[{width},{width}]", f"f32[{batch},{width}]", range(layers)
    state = [(f"{k}{i}", name.format(i)) for k, name in zip("wm", names, strict=True) for i in each]
    lines = [
        f'{own} = {matrix} parameter({n}), sharding={on(weights)}, metadata={{op_name="{name}"}}'
        for n, (own, name) in enumerate(state)
    ]
    lines += [
        f'h0 = {rows} parameter({len(state)}), sharding={on(inputs)}, metadata={{op_name="batch"}}',
        "zero = f32[] constant(0)",
    ]
    for i in each:
        constraint = f", sharding={on(hidden)}" if hidden and i == layers // 2 else ""
        line = CONSTRAINT if constraint else FORWARD + 1
        lines += [
            f"z{i} = {rows} {dot(f'h{i}', f'w{i}', (1, 0), FORWARD)}",
            f"h{i + 1} = {rows} tanh(z{i}){constraint}, {at(line)}",
        ]
    lines += [f"d{layers} = {rows} negate(h{layers}), {at(BACKWARD)}"]
    for i in reversed(each):
        lines += [
            f"e{i} = {rows} multiply(d{i + 1}, h{i + 1}), {at(BACKWARD + 1)}",
            f"d{i} = {rows} {dot(f'e{i}', f'w{i}', (1, 1), BACKWARD + 2)}",
        ]
    lines += [f"g{i} = {matrix} {dot(f'h{i}', f'e{i}', (0, 0), BACKWARD + 3)}" for i in each]
    for i in each:
        lines += [
            f"q{i} = {matrix} multiply(g{i}, g{i})",
            f"n{i} = f32[] reduce(q{i}, zero), dimensions={{0,1}}, to_apply=add",
            f"sum{i} = f32[] add(n{i}, {f'sum{i - 1}' if i else 'zero'})",
        ]
    updated = on(new_weights or weights)
    for i in each:
        lines += [
            f"r{i} = f32[] rsqrt({f'sum{layers - 1}' if clips else f'n{i}'}), {at(NORM)}",
            f"s{i} = {matrix} broadcast(r{i}), dimensions={{}}",
            f"c{i} = {matrix} multiply(g{i}, s{i}), {at(UPDATE)}",
            f"new_m{i} = {matrix} add(m{i}, c{i}), sharding={on(weights)}, {at(UPDATE)}",
            f"new_w{i} = {matrix} subtract(w{i}, new_m{i}), sharding={updated}, {at(UPDATE)}",
        ]
    results = ", ".join(f"new_{own}" for own, _ in state)
    lines += [f"ROOT out = ({', '.join([matrix] * len(state))}) tuple({results})"]
    aliases = ", ".join(f"{{{n}}}: ({n}, {{}}, may-alias)" for n in range(len(state)))
    header = "HloModule step" + (f", input_output_alias={{ {aliases} }}" if donates else "")
    add = "add {\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] add(a, b)\n}"
    return "\n".join([header, add, "ENTRY main {", *lines, "}\n"])


class ReportCase(unittest.TestCase):
    """Each test works in a folder of its own."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def meshc(self, *arguments, status=0):
        done = subprocess.run(
            [MESHC, *arguments], cwd=self.folder, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def report(self, module, *flags, status=0):
        path = self.write("m.hlo", module) if isinstance(module, str) else module
        found = json.loads(
            self.meshc("report", path, "--format=json", *flags, status=status).stdout
        )
        self.assertEqual(sum(kinds(found).values()), found["peak_bytes"])
        return found

    def refusal(self, module, *flags):
        return self.meshc("report", self.write("m.hlo", module), *flags, status=2).stderr


def kinds(report):
    return {share["kind"]: share["bytes"] for share in report["kinds"]}


def shardings(report):
    return {b["name"]: b["sharding"] for b in report["buffers"] if b["space"] == "argument"}
