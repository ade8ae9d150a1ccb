"""Separate random streams, all derived from a run's seed and counters."""

import enum

import numpy as np


class Stream(enum.IntEnum):
    INSTANCES = 1
    NOISE = 2
    HELD_OUT = 3
    EVALUATION = 4
    DROPOUT = 5
    PROBES = 6


def derive(seed: int, stream: Stream, *counters: int) -> int:
    """A 64-bit seed that is independent of those of any other stream or counters."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, *counters))
    return int(sequence.generate_state(1, np.uint64)[0])
