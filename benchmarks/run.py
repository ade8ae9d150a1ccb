"""Measure tourgrad beside rl4co: `python benchmarks/run.py [PART ...]`, on an idle machine.

rl4co is installed into benchmarks/.rl4co on first use, unless RL4CO_PYTHON names an interpreter
that has it. Each part prints a Markdown table.
"""

import argparse

import reading
import release
import running
import solving
import speed
import time_to_gap
import vehicles

PARTS = {
    "steps": speed.steps,
    "avx2": speed.steps_with_avx2,
    "gpu": speed.steps_on_a_gpu,
    "estimators": speed.estimators,
    "inference": speed.inference,
    "gap": time_to_gap.against_pomo,
    "configs": release.configs,
    "long": release.long_configs,
    "plot": time_to_gap.plot,
    "overhead": running.overhead,
    "scaling": running.scaling,
    "memory": running.memory,
    "pretrained": solving.pretrained,
    "tsplib": solving.tsplib,
    "commands": solving.commands,
    "solver": solving.beside_solver,
    "picture": solving.picture,
    "reading": reading.tables,
    "cvrp_steps": vehicles.steps,
    "cvrp_gap": vehicles.against_pomo,
    "cvrp_configs": vehicles.configs,
    "cvrp_pretrained": vehicles.pretrained,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(PARTS)}")
    parser.add_argument("--configs", nargs="+", choices=release.CITIES, default=release.CITIES)
    parser.add_argument("--seeds", type=int, default=3, help="of each config; default: 3")
    recipes = ["published", "tuned"]
    parser.add_argument("--recipes", nargs="+", choices=recipes, default=recipes, help="of POMO")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    for part in options.parts or PARTS:
        print(f"\n## {part}\n", flush=True)
        given = {"configs": [options.configs, options.seeds], "gap": [options.recipes]}
        PARTS[part](*given.get(part, []))
