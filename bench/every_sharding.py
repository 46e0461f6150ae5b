"""How far --auto-shard is from planning every sharding: python -m bench.every_sharding [--graphs N]

The graphs are random matmuls that reach back as a backward pass does. Each is tried without a
limit, and with one that only a tenth of all shardings meet as they are.
"""

import argparse
import itertools
import random
from collections.abc import Iterator
from pathlib import Path

from bench.brute_force import Graph, report, summary

SIDES = 64, 1024, 4096, 16384
MESHES = {"x=4": 5, "x=2,y=8": 3}  # With the arguments that a graph has on each.


def specs(axes: list[str]) -> Iterator[str]:
    """Every way to split a matrix along whole axes, in any order."""
    for count in range(len(axes) + 1):
        for used in itertools.permutations(axes, count):
            for cut in range(count + 1):
                yield f"[({','.join(used[:cut])}), ({','.join(used[cut:])})]"


def draw(seed: int, arguments: int) -> Graph:
    rng = random.Random(seed)
    while True:
        graph = Graph(rng, rng.randint(arguments, 8), SIDES)
        if sum(not node.operands for node in graph.nodes) == arguments:
            return graph


def ratios(meshc: Path, graph: Graph, mesh: str) -> tuple[float, float]:
    """Of --auto-shard's time to the best time: without the limit, and with it."""
    common = "--target=h100", f"--mesh={mesh}"
    arguments = sum(not node.operands for node in graph.nodes)
    choices = [
        [f"--shard=arg{i}={spec}" for i, spec in enumerate(chosen)]
        for chosen in itertools.product(
            list(specs([axis.split("=")[0] for axis in mesh.split(",")])), repeat=arguments
        )
    ]

    def plan_all(*flags: str) -> tuple[float, list[dict[str, int]]]:
        plans = [report(meshc, graph, *common, *flags, *choice) for choice in choices]
        chosen = report(meshc, graph, *common, *flags, "--auto-shard")

        def time(plan: dict[str, int]) -> float:
            fits = plan["peak_bytes"] <= plan.get("limit_bytes", plan["peak_bytes"])
            return plan["step_nanoseconds"] if fits else float("inf")

        return time(chosen) / min(map(time, plans)), plans

    free, plans = plan_all("--hbm-limit=none")
    limit = sorted(plan["peak_bytes"] for plan in plans)[len(plans) // 10]
    return free, plan_all(f"--hbm-limit={limit}")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meshc", type=Path, default=Path("build/meshc"))
    parser.add_argument("--graphs", type=int, default=16)
    options = parser.parse_args()
    print("| Mesh and limit | Graphs | Optimal | Mean | Worst |")
    print("| --- | --: | --: | --: | --: |")
    for mesh, arguments in MESHES.items():
        found = [
            ratios(options.meshc, draw(seed, arguments), mesh) for seed in range(options.graphs)
        ]
        print(summary(f"`{mesh}`, none", [free for free, _ in found]))
        print(summary(f"`{mesh}`, tight", [tight for _, tight in found]), flush=True)


if __name__ == "__main__":
    main()
