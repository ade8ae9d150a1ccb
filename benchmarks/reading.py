"""The time and memory that reading a 200 MB table takes, each in a process of its own."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import header, row

_BYTES = 200_000_000
_CITIES = 100
_TABLES = {
    "all digits": ("instance,x,y", "{0},{2},{3}"),
    "six decimals": ("instance,x,y", "{0},{2:.6f},{3:.6f}"),
    "names, decimal commas": ("instance;name;lat;lon", "tour {0};Köln {1};{2:.6f};{3:.6f}"),
}
_READ = """
import resource, sys, tourgrad
count = len(tourgrad.read_instances(sys.argv[1]))
print(count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


def tables():
    header("200 MB CSV", "cities", "process s", "peak MB")
    for kind, (first, pattern) in _TABLES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "set.csv")
            count = _write(path, first, pattern)
            start = time.perf_counter()
            said = subprocess.check_output([sys.executable, "-c", _READ, path], text=True)
            seconds = time.perf_counter() - start
        read, peak = map(int, said.split())
        assert read == count
        row(kind, count * _CITIES, f"{seconds:.1f}", peak)


def _write(path, first, pattern):
    generator, count = np.random.default_rng(0), 0
    with path.open("wb") as file:
        file.write(f"{first}\n".encode())
        while file.tell() < _BYTES:
            points = enumerate(generator.random((_CITIES, 2)).tolist())
            text = "".join(pattern.format(count, i, *point) + "\n" for i, point in points)
            file.write((text.replace(".", ",") if ";" in first else text).encode())
            count += 1
    return count
