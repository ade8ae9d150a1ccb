"""The time of a training step, and of decoding."""

import statistics
import subprocess
import sys
from functools import partial

from harness import HERE, Worker, alternate, header, milliseconds, ratio, row

ROUNDS = 5
CASES = [
    (20, 128, 4),
    (20, 64, 8),
    (20, 64, 20),
    (50, 64, 8),
    (50, 64, 50),
    (100, 32, 8),
    (100, 16, 100),
]


def matmul_flops(n, batch, k, width=128, hidden=512, layers=3):
    """Of the Attention Model, forward and backward, with the decoder's forward pass run twice."""
    encoder = layers * (n * (4 * width**2 + 2 * width * hidden) + 2 * n * n * width)
    tables, decoder = 5 * n * width**2 + n * n * width, 2 * k * n * n * width
    return 2 * batch * (3 * (encoder + tables) + 4 * decoder)


def steps_with_avx2():
    """Both sides without AVX-512, at sizes that nothing was tuned on."""
    limits = {
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    }
    steps([(24, 96, 6), (40, 48, 16), (80, 24, 40)], limits)


def steps(cases=CASES, environment=None):
    header(
        "cities, instances, tours", "rl4co ms", "tourgrad ms", "speed-up", "peak MB", "matmul limit"
    )
    ratios = []
    for n, batch, k in cases:
        case = {"cities": n, "batch": batch, "k": k, "steps": 10 if n == 20 else 4}
        with Worker("rl4co", environment) as peer, Worker("tourgrad", environment) as ours:
            theirs, mine = alternate(
                [partial(side, "step", **case) for side in (peer, ours)], ROUNDS
            )
            memory = f"{peer('peak_megabytes')} / {ours('peak_megabytes')}"
            share = (
                matmul_flops(n, batch, k)
                / ours("matmul_flops_per_second")
                / statistics.median(mine)
            )
        middle, text = ratio(theirs, mine)
        ratios.append(middle)
        row(
            f"{n}, {batch}, {k}",
            milliseconds(theirs),
            milliseconds(mine),
            text,
            memory,
            f"{share:.0%}",
        )
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")


def estimators():
    names = ["LeaveOneOut", "WithoutReplacement", "UnorderedSet"]
    header("policy", "cities, instances, tours", f"{names[0]} ms", *names[1:])
    with Worker("tourgrad") as ours:
        for policy in ("AttentionModel", "CompactPolicy"):
            for n, batch, k in [(20, 128, 4), (20, 64, 8), (50, 64, 8)]:
                step = partial(ours, "step", cities=n, batch=batch, k=k, steps=8, policy=policy)
                plain, *others = alternate(
                    [partial(step, estimator=name) for name in names], 3 * ROUNDS
                )
                row(
                    policy,
                    f"{n}, {batch}, {k}",
                    milliseconds(plain),
                    *(ratio(o, plain)[1] for o in others),
                )


def inference():
    header("cities, instances", "tours each", "rl4co ms", "tourgrad ms", "speed-up")
    with Worker("rl4co") as peer, Worker("tourgrad") as ours:
        for n, count, width in [(20, 2048, 1), (100, 256, 1), (20, 256, 128), (100, 16, 128)]:
            case = {"cities": n, "count": count, "width": width}
            batch = min(
                (count // 2**i for i in range(5)), key=lambda b: peer("inference", batch=b, **case)
            )
            calls = [
                partial(peer, "inference", batch=batch, **case),
                partial(ours, "inference", **case),
            ]
            theirs, mine = alternate(calls, ROUNDS)
            row(
                f"{n}, {count}",
                width,
                milliseconds(theirs),
                milliseconds(mine),
                ratio(theirs, mine)[1],
            )


def gpu():
    subprocess.run([sys.executable, HERE.parent / "checks/gpu_check.py"], check=False)
