"""How far meshc's plans are from the best possible: python bench/brute_force.py [--graphs N]

The graphs are small and hold only matmuls, which neither fuse nor work in place, so a search over
every order and every recomputation finds the true optimum. Chunking is left out on both sides.
"""

import argparse
import heapq
import json
import math
import random
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

SIDES = 64, 128, 256, 512
MATMULS = 12


@dataclass(frozen=True)
class Node:
    """A parameter if it has no operands."""

    shape: tuple[int, int]
    operands: tuple[int, ...] = ()
    summed: tuple[int, ...] = ()
    flops: int = 0


class Graph:
    def __init__(
        self, rng: random.Random, matmuls: int = MATMULS, sides: tuple[int, ...] = SIDES
    ) -> None:
        self.sides = sides
        self.nodes = [Node((rng.choice(sides), rng.choice(sides)))]
        while sum(bool(node.operands) for node in self.nodes) < matmuls:
            self.add_matmul(rng)
        used = {operand for node in self.nodes for operand in node.operands}
        made = [i for i, node in enumerate(self.nodes) if node.operands]
        self.results = [i for i in made if i not in used]
        self.temporaries = [i for i in made if i in used]

    def add_matmul(self, rng: random.Random) -> None:
        """Mostly continues from the last value, and reaches back as a backward pass does."""
        last = len(self.nodes) - 1
        lhs, side = last if rng.random() < 0.8 else rng.randint(0, last), rng.randrange(2)
        depth = self.nodes[lhs].shape[side]
        matching = [i for i, node in enumerate(self.nodes) if depth in node.shape and i != lhs]
        if not matching or rng.random() < 0.4:
            matching = [len(self.nodes)]
            self.nodes.append(Node((depth, rng.choice(self.sides))))
        rhs = rng.choice(matching)
        other = self.nodes[rhs].shape.index(depth)
        shape = self.nodes[lhs].shape[1 - side], self.nodes[rhs].shape[1 - other]
        node = Node(shape, (lhs, rhs), (side, other), 2 * depth * math.prod(shape))
        if node not in self.nodes:
            self.nodes.append(node)

    def text(self) -> str:
        shapes = [f"f32[{node.shape[0]},{node.shape[1]}]" for node in self.nodes]
        lines, parameters = [], 0
        for i, node in enumerate(self.nodes):
            if node.operands:
                op = f"dot(v{node.operands[0]}, v{node.operands[1]})"
                op += f", lhs_contracting_dims={{{node.summed[0]}}}"
                op += f", rhs_contracting_dims={{{node.summed[1]}}}"
            else:
                op, parameters = f"parameter({parameters})", parameters + 1
            lines.append(f"v{i} = {shapes[i]} {op}")
        types = ", ".join(shapes[i] for i in self.results)
        lines.append(f"ROOT all = ({types}) tuple({', '.join(f'v{i}' for i in self.results)})")
        return "ENTRY main {\n" + "\n".join(lines) + "\n}\n"

    def best(self, limit: float, recomputes: bool) -> tuple[int, int] | None:
        """The least flops within `limit` bytes of temporaries, and then the least peak."""
        size = {i: 4 * math.prod(self.nodes[i].shape) for i in self.temporaries}
        nothing: frozenset[int] = frozenset()
        queue, seen = [(0, 0, nothing, nothing)], set()
        while queue:
            flops, peak, held, done = heapq.heappop(queue)
            if done.issuperset(self.results):
                return flops, peak
            if (held, done) in seen:
                continue
            seen.add((held, done))
            for i in held:
                heapq.heappush(queue, (flops, peak, held - {i}, done))
            for i in {*self.temporaries, *self.results} - held - done:
                after = held | {i} & size.keys()
                live = sum(size[j] for j in after)
                if live <= limit and all(
                    j in held or j not in size for j in self.nodes[i].operands
                ):
                    finished = done if recomputes and i in size else done | {i}
                    state = flops + self.nodes[i].flops, max(peak, live), frozenset(after), finished
                    heapq.heappush(queue, state)
        return None


def report(meshc: Path, graph: Graph, *flags: str) -> dict[str, int]:
    command = [str(meshc), "report", "-", "--format=json", "--advise=never", *flags]
    done = subprocess.run(command, input=graph.text(), capture_output=True, text=True, check=False)
    figures: dict[str, int] = json.loads(done.stdout)
    return figures


def plan(meshc: Path, graph: Graph, limit: object, moves: str) -> dict[str, int]:
    return report(meshc, graph, f"--hbm-limit={limit}", f"--moves={moves}")


def summary(name: str, ratios: list[float]) -> str:
    best = sum(ratio <= 1 for ratio in ratios) / len(ratios)
    mean = statistics.mean(ratios)
    return f"| {name} | {len(ratios)} | {best:.0%} | {mean:.3f} | {max(ratios):.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meshc", type=Path, default=Path("build/meshc"))
    parser.add_argument("--graphs", type=int, default=200)
    options = parser.parse_args()
    orders, floors, works = [], [], []
    for seed in range(options.graphs):
        graph = Graph(random.Random(seed))
        ordered = plan(options.meshc, graph, 0, "none")
        resident = ordered["peak_bytes"] - ordered["temp_bytes"]
        found = graph.best(math.inf, recomputes=False)
        assert found
        work, peak = found
        orders.append(ordered["temp_bytes"] / peak)
        # Down the optimum's own steps, as far as meshc would go in added work.
        while (found := graph.best(peak - 1, recomputes=True)) and found[0] <= 1.5 * work:
            flops, peak = found
            fitted = plan(options.meshc, graph, resident + peak, "recompute")
            if fitted["temp_bytes"] <= peak:
                works.append(fitted["flops"] / flops)
        floors.append(plan(options.meshc, graph, 0, "recompute")["temp_bytes"] / peak)
    print("| meshc over the optimum | Cases | Optimal | Mean | Worst |")
    print("| --- | --: | --: | --: | --: |")
    print(summary("Arena, by order alone", orders))
    print(summary("Smallest arena, with recomputation", floors))
    print(summary("Flops, at limits that need recomputation and are met", works))


if __name__ == "__main__":
    main()
