"""The time of a training step, and of decoding."""

import os
import statistics
from contextlib import ExitStack
from functools import partial

from harness import Worker, alternate, header, milliseconds, ratio, row

ROUNDS = 3
CASES = [
    (20, 128, 4),
    (20, 64, 8),
    (20, 64, 20),
    (50, 64, 8),
    (50, 64, 50),
    (100, 32, 8),
    (100, 16, 100),
]
UNTUNED = [(30, 80, 10), (70, 20, 24), (120, 10, 16)]  # no constant was chosen by these
GPU_CASES = [(20, 512, 20), (50, 64, 50), (50, 512, 8), (100, 64, 100), (100, 512, 8)]


def matmul_flops(n, batch, k, width=128, hidden=512, layers=3):
    """Of the paper's formulas, forward and backward, with the decoder's forward pass run twice."""
    encoder = layers * (n * (4 * width**2 + 2 * width * hidden) + 2 * n * n * width)
    tables, decoder = 5 * n * width**2 + n * n * width, 2 * k * n * n * width
    return 2 * batch * (3 * (encoder + tables) + 4 * decoder)


def steps_with_avx2():
    """Both sides without AVX-512."""
    limits = {
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    }
    steps([(24, 96, 6), (40, 48, 16), (80, 24, 40)], limits)


def steps(cases=CASES + UNTUNED, environment=None):
    """If BASELINE_SRC names the `src` folder of another commit, that takes turns too."""
    environment, baseline = environment or {}, os.environ.get("BASELINE_SRC")
    sides = [("rl4co", environment), ("tourgrad", environment)]
    columns = ["rl4co ms", "tourgrad ms", "speed-up", "peak MB", "matmul limit"]
    if baseline:
        sides.append(("tourgrad", environment | {"PYTHONPATH": baseline}))
        columns.append("the baseline's speed-up")
    header("cities, instances, tours", *columns)
    ratios = []
    for n, batch, k in cases:
        case = {"cities": n, "batch": batch, "k": k, "steps": 6 if n <= 30 else 3}
        with ExitStack() as stack:
            starting = [Worker(*side) for side in sides]  # they import at the same time
            workers = [stack.enter_context(worker) for worker in starting]
            theirs, mine, *old = alternate([partial(w, "step", **case) for w in workers], ROUNDS)
            memory = " / ".join(str(worker("peak_megabytes")) for worker in workers)
            limit = matmul_flops(n, batch, k) / workers[1]("matmul_flops_per_second")
        middle, text = ratio(theirs, mine)
        ratios.append(middle)
        row(
            f"{n}, {batch}, {k}" + " (untuned)" * ((n, batch, k) in UNTUNED),
            milliseconds(theirs),
            milliseconds(mine),
            text,
            memory,
            f"{limit / statistics.median(mine):.0%}",
            *(ratio(theirs, seconds)[1] for seconds in old),
        )
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")


def estimators(cases=((20, 128, 4), (20, 64, 8), (50, 64, 8))):
    names = ["LeaveOneOut", "WithoutReplacement", "UnorderedSet"]
    header("policy", "cities, instances, tours", f"{names[0]} ms", *names[1:])
    with Worker("tourgrad") as ours:
        for policy in ("AttentionModel", "CompactPolicy"):
            for n, batch, k in cases:
                step = partial(ours, "step", cities=n, batch=batch, k=k, steps=6, policy=policy)
                plain, *others = alternate(
                    [partial(step, estimator=name) for name in names], 2 * ROUNDS + 1
                )
                row(
                    policy,
                    f"{n}, {batch}, {k}",
                    milliseconds(plain),
                    *(ratio(o, plain)[1] for o in others),
                )


def inference(cases=((20, 2048, 1), (100, 256, 1), (20, 256, 128), (100, 16, 128))):
    header("cities, instances", "tours each", "rl4co ms", "tourgrad ms", "speed-up")
    with Worker("rl4co") as peer, Worker("tourgrad") as ours:
        for n, count, width in cases:
            case = {"cities": n, "count": count, "width": width}
            batch = min(
                (count // 2**i for i in range(5)), key=lambda b: peer("inference", batch=b, **case)
            )
            calls = [
                partial(peer, "inference", batch=batch, **case),
                partial(ours, "inference", **case),
            ]
            theirs, mine = alternate(calls, ROUNDS + 2)
            row(
                f"{n}, {count}",
                width,
                milliseconds(theirs),
                milliseconds(mine),
                ratio(theirs, mine)[1],
            )


def steps_on_a_gpu(cases=GPU_CASES):
    """Both sides are eager, with TF32, and each takes the faster of float32 and mixed precision."""
    with Worker("rl4co") as peer, Worker("tourgrad") as ours:
        if not ours("has_gpu"):
            return print("There is no GPU.")
        header("cities, instances, tours", "rl4co ms", "tourgrad ms", "speed-up")
        for n, batch, k in cases:
            case = {"cities": n, "batch": batch, "k": k, "steps": 4, "device": "cuda"}
            calls = [
                partial(side, "step", precision=precision, **case)
                for side, mixed in [(peer, "16-mixed"), (ours, "bf16-mixed")]
                for precision in ("32-true", mixed)
            ]
            found = alternate(calls, ROUNDS)
            theirs, mine = (min(two, key=statistics.median) for two in (found[:2], found[2:]))
            row(f"{n}, {batch}, {k}", *map(milliseconds, (theirs, mine)), ratio(theirs, mine)[1])
    return None
