import functools
import itertools
import json
import math
from fractions import Fraction

import pytest
import torch
from helpers import TINY_RUN
from scipy import stats
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tourgrad import functional
from tourgrad.functional.coefficients import exact_best_of


def all_coefficients(cost, log_prob, threshold):
    return {
        "sample_mean": functional.sample_mean(cost),
        "leave_one_out": functional.leave_one_out(cost),
        "unordered_set": functional.unordered_set(cost, log_prob),
    } | {
        variant: functional.without_replacement(cost, log_prob, threshold, variant)
        for variant in ("plain", "baseline", "normalized")
    }


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.float32, 1e-2)])
def test_coefficients_match_400_digit_arithmetic(reference_data, dtype, tolerance):
    for case in json.loads((reference_data / "coefficients.json").read_text()):
        inputs = (
            torch.tensor([case[key]], dtype=dtype) for key in ("cost", "log_prob", "threshold")
        )
        for name, result in all_coefficients(*inputs).items():
            expected = torch.tensor([case["expected"][name]], dtype=torch.float64)
            assert result.dtype == dtype
            error = (result - expected).abs().max() / expected.abs().max()
            assert error <= tolerance, (case["name"], name)


def unordered_set_by_recursion(cost, p):
    @functools.cache
    def rest(removed):
        others = set(range(len(p))) - removed
        mass = 1 - sum(p[i] for i in removed)
        return sum(p[i] / mass * rest(removed | {i}) for i in others) if others else 1

    def given(*members):
        return rest(frozenset(members))

    return [
        p[i]
        * given(i)
        / given()
        * (f - sum(p[j] * g * given(i, j) / given(i) for j, g in enumerate(cost)))
        for i, f in enumerate(cost)
    ]


@pytest.mark.parametrize("k", [2, 3, 7, 11])
@pytest.mark.parametrize("sharpness", [0.1, 2, 5])
def test_unordered_set_equals_the_papers_recursion(k, sharpness):
    log_prob = (sharpness * torch.randn(14, dtype=torch.float64)).log_softmax(0)[:k]
    cost = torch.rand(k, dtype=torch.float64)
    expected = torch.tensor(unordered_set_by_recursion(cost.tolist(), log_prob.exp().tolist()))
    result = functional.unordered_set(cost[None], log_prob[None])[0]
    assert (result - expected).abs().max() < 1e-6 * expected.abs().max()


@pytest.mark.parametrize("outcomes", [65, 100, 1e200])
def test_unordered_set_of_64_equally_likely_samples_has_its_closed_form(outcomes):
    cost = torch.rand(1, 64, dtype=torch.float64)
    result = functional.unordered_set(cost, torch.full_like(cost, -math.log(outcomes)))
    torch.testing.assert_close(result, functional.leave_one_out(cost) * (1 - 1 / outcomes))


def test_unordered_set_is_unbiased_over_all_ordered_samples():
    logits = torch.randn(5, dtype=torch.float64, requires_grad=True)
    cost, p = torch.rand(5, dtype=torch.float64), logits.softmax(0)
    samples = torch.tensor(list(itertools.permutations(range(5), 3)))
    drawn = p[samples].detach()
    chance = (drawn / (1 - drawn.cumsum(1) + drawn)).prod(1, keepdim=True)
    surrogate = chance * functional.unordered_set(cost[samples], drawn.log()) * p[samples].log()
    (expected,) = torch.autograd.grad(p @ cost, logits, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(surrogate.sum(), logits)[0], expected)


@pytest.mark.parametrize("name", ["baseline", "normalized", "unordered_set"])
def test_a_sample_of_everything_gives_the_exact_gradient_and_ignores_empty_slots(name):
    p, cost = torch.tensor([[0.5, 0.3, 0.2, 0, 0]]).double(), torch.rand(1, 5).double()
    result = all_coefficients(cost, p.log(), torch.tensor([-math.inf]))[name]
    torch.testing.assert_close(result, p * (cost - (p * cost).sum()), atol=1e-6, rtol=0)
    assert (result[0, 3:] == 0).all()


@pytest.mark.parametrize(("k", "m"), [(2, 2), (4, 2), (5, 3), (4, 4)])
def test_best_of_is_unbiased_over_all_samples_also_with_ties(k, m):
    logits = torch.randn(4, dtype=torch.float64, requires_grad=True)
    cost, p = torch.tensor([1003.0, 1001.5, 1003.0, 1000.25]).double(), logits.softmax(0)
    few, samples = (torch.cartesian_prod(*[torch.arange(4)] * count) for count in (m, k))
    (expected,) = torch.autograd.grad(p[few].prod(1) @ cost[few].amin(1), logits, retain_graph=True)
    estimated = p[samples].prod(1, keepdim=True) * functional.best_of(cost[samples], m)
    for c, log_prob in [(estimated, p[samples].log()), (exact_best_of(cost, p.log(), m), p.log())]:
        (found,) = torch.autograd.grad((c.detach() * log_prob).sum(), logits, retain_graph=True)
        torch.testing.assert_close(found, expected)


def test_best_of_equals_its_formula_where_the_binomials_are_huge():
    k, m, cost = 1200, 600, torch.arange(1.0, 1201).double()
    terms = (Fraction(math.comb(k - j, m - 2) * (1 - j), math.comb(k, m)) for j in range(2, k + 1))
    assert functional.best_of(cost[None], m)[0, 0].item() == pytest.approx(float(sum(terms)))
    for m in (1, 1201):
        with pytest.raises(ValueError, match="2 <= m <= k"):
            functional.best_of(cost[None], m)


def test_grpo_gives_each_instance_standard_scores():
    cost = torch.tensor([[1.0, 2.0, 6.0], [500.0, 100.0, 0.0], [3.0, 3.0, 3.0]]).double()
    expected = [*stats.zscore(cost[:2].numpy(), axis=1, ddof=1).flatten() / 3, 0, 0, 0]
    assert functional.grpo(cost).flatten().tolist() == pytest.approx(expected, abs=1e-6)


def test_preference_differentiates_the_pairwise_loss():
    cost, log_prob = torch.tensor([2.0, 1.0, 2.0, 5.0]), (-30 * torch.rand(4)).requires_grad_()
    pairs = [(i, j) for i in range(4) for j in range(4) if cost[i] < cost[j]]
    loss = -sum((0.1 * (log_prob[i] - log_prob[j])).sigmoid().log() for i, j in pairs) / 16
    found = functional.preference(cost[None], log_prob.detach()[None], scale=0.1)[0]
    torch.testing.assert_close(found, torch.autograd.grad(loss, log_prob)[0])


def test_self_imitation_picks_the_cheapest_sample_that_is_no_empty_slot():
    cost, log_prob = torch.tensor([[3.0, 2.0, 1.0]]), torch.tensor([[-1, -2, -math.inf]])
    assert functional.self_imitation(cost, log_prob).tolist() == [[0, -1, 0]]


def test_one_sample_has_no_baseline():
    one = torch.ones(2, 1)
    for rule in (functional.sample_mean, functional.leave_one_out):
        with pytest.raises(ValueError, match="k >= 2"):
            rule(one)
    with pytest.raises(ValueError, match="variant"):
        functional.without_replacement(one, -one, one[:, 0], "normalised")


@pytest.mark.parametrize("spread", [1, 30, 200])
def test_coefficients_keep_their_digits_when_one_sample_has_all_the_weight(spread):
    cost, log_prob = (
        1000 + torch.rand(6).double(),
        (spread * torch.randn(9).double()).log_softmax(0),
    )
    log_prob = log_prob.sort(descending=True).values[:6][torch.randperm(6)]
    f, p = ([Fraction(x) for x in values.tolist()] for values in (cost, log_prob.exp()))
    # With no threshold, each weight is the sample's probability.
    total, mean = sum(p), sum(a * b for a, b in zip(p, f, strict=True)) / sum(p)
    exact = [float(p_i / total * (f_i - mean)) for p_i, f_i in zip(p, f, strict=True)]
    result = functional.without_replacement(cost[None], log_prob[None], torch.tensor([-math.inf]))
    assert result[0].tolist() == pytest.approx(exact, rel=1e-9, abs=1e-300)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.size = max([self.size, *(tensor.numel() for tensor in tensors)])
        return result


@pytest.mark.parametrize("variant", ["baseline", "normalized"])
def test_no_tensor_of_a_fit_is_quadratic_in_k(tourgrad, variant):
    estimator = ["--estimator.k=2048", f"--estimator.variant={variant}"]
    with LargestTensor() as largest:
        tourgrad("fit", *TINY_RUN, *estimator, "--trainer.max_steps=1", "--trainer.accelerator=cpu")
    assert 2048 < largest.size < 2048**2
