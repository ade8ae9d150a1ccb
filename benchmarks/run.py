"""Measure tourgrad beside rl4co: `python benchmarks/run.py [PART ...]`, on an idle machine.

rl4co is installed into benchmarks/.rl4co on first use, unless RL4CO_PYTHON names an interpreter
that has it. Each part prints a Markdown table.
"""

import argparse

import reading
import running
import solving
import speed
import time_to_gap

PARTS = {
    "steps": speed.steps,
    "estimators": speed.estimators,
    "inference": speed.inference,
    "gap": time_to_gap.against_pomo,
    "configs": time_to_gap.shipped_configs,
    "plot": time_to_gap.plot,
    "overhead": running.overhead,
    "scaling": running.scaling,
    "memory": running.memory,
    "pretrained": solving.pretrained,
    "reading": reading.tables,
    "gpu": speed.gpu,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(PARTS)}")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        PARTS[part]()
