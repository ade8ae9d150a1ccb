"""What only a GPU can show. tests/test_device.py runs the commands on it, too."""

import pytest
import torch
from devices import GPU, NEEDS_GPU, Device
from helpers import POLICIES, TINY_RUN, events, is_permutation, load, small

from tourgrad.functional.compiling import begin_step
from tourgrad.networks import trained_weights

pytestmark = NEEDS_GPU


@pytest.mark.parametrize("policy_class", POLICIES)
def test_the_gpu_scores_tours_as_the_cpu_does(policy_class):
    policy, coords = policy_class().eval(), torch.rand(8, 20, 2)
    tours, log_prob, _ = policy(coords).sample(4)
    on_gpu = policy.to(GPU)(coords.to(GPU)).log_prob(tours.to(GPU))
    torch.testing.assert_close(on_gpu.cpu(), log_prob, atol=1e-2, rtol=0)


def test_cuda_graphs_sample_tours_and_accumulate_the_eager_gradient():
    policy, mode, draws = small().to(GPU), "reduce-overhead", []
    weights, policy.compile_mode = trained_weights(policy), mode
    for method in ["sample", "stochastic_beam_search"] * 3:  # warmed up, recorded and replayed
        begin_step(mode, weights)
        coords = torch.rand(16, 12, 2, device=GPU)
        distribution = policy(coords)
        tours, log_prob, _ = getattr(distribution, method)(8)
        assert is_permutation(tours)
        distribution.log_prob(tours).mean().backward()
        draws.append((coords, tours, log_prob))
    policy.compile_mode, loss = None, 0
    for coords, tours, log_prob in draws:
        scored = policy(coords).log_prob(tours)
        torch.testing.assert_close(scored, log_prob, atol=1e-2, rtol=0)
        loss += scored.mean()
    eager = torch.autograd.grad(loss, weights)
    torch.testing.assert_close(
        tuple(weight.grad for weight in weights), eager, atol=1e-3, rtol=1e-2
    )


def test_a_compiled_fit_serves_a_curriculum_under_accumulation():
    with Device(GPU) as gpu:
        gpu.tourgrad(
            "fit",
            *TINY_RUN,
            "--model.compile_mode=reduce-overhead",
            "--data.grow_from=5",
            "--trainer.accumulate_grad_batches=2",
            "--trainer.precision=bf16-mixed",
            "--run_dir=run",
        )
    last, best = (load(f"run/checkpoints/{name}.ckpt") for name in ("last", "best"))
    assert last["finished"]
    assert all(weight.isfinite().all() for weight in best["state_dict"].values())
    assert all(0 < point.value < 1e6 for point in events("run").Scalars("train/grad_norm"))
