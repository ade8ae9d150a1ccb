"""The CVRP's instances, decoder and gradients, against enumeration and plain Python."""

import math

import numpy as np
import pytest
import torch
from helpers import estimator
from routing import (
    batch_of,
    feasible_sequences,
    is_feasible,
    length_of,
    optimum_of,
    routes_of,
    small_router,
)
from scipy import stats

import tourgrad as tg
from tourgrad.analysis.gradients import gradient_sample
from tourgrad.estimators import Objective
from tourgrad.functional import Autoregressive
from tourgrad.problems.cvrp import references
from tourgrad.problems.cvrp.generation import random_instances
from tourgrad.problems.cvrp.instances import standard_set

LOADS = {
    "full loads": ([1, 2, 3, 3], 3),
    "zero demands": ([0, 5, 0, 5], 5),
    "no demand": ([0, 0, 0], 1),
    "one customer": ([7], 7),
    "beyond float32": ([2**40, 2**40 + 1, 2**40], 2**41),
}


def wild_router():
    """Its preferences are strong enough to break any mask that is only a large number."""
    policy = small_router()
    for weight in policy.parameters():
        weight.data.normal_(std=3)
    policy.heads.weight.data[0] = -1e4  # it closes a route only when it must
    return policy


@pytest.mark.parametrize("loads", LOADS.values(), ids=LOADS)
def test_the_policy_gives_a_chance_to_exactly_the_feasible_solutions(loads):
    batch, expected = batch_of(*loads), feasible_sequences(*loads)
    distribution = small_router()(batch)
    sequences, log_prob, _ = distribution.beam_search(len(expected) + 5)
    found = sequences[log_prob.isfinite()]
    assert sorted(found.tolist()) == sorted(expected)
    assert log_prob.exp().sum().item() == pytest.approx(1, abs=1e-5)
    scored = distribution.log_prob(found[None])[0]
    torch.testing.assert_close(scored, log_prob[log_prob.isfinite()], atol=1e-3, rtol=0)
    lengths = [length_of(routes_of(tokens), batch.coords[0].tolist()) for tokens in found.tolist()]
    assert tg.CVRP().cost(batch, found[None])[0].tolist() == pytest.approx(lengths)


@pytest.mark.parametrize("search", ["greedy", "sample", "beam_search", "stochastic_beam_search"])
def test_every_search_finds_feasible_routes(search):
    same_place = batch_of([2, 1, 2], 3)._replace(coords=torch.ones(1, 4, 2))
    batches = [random_instances(0, 0, 12, 25, "mixed"), same_place]
    for batch in batches + [batch_of(*loads) for loads in LOADS.values()]:
        found = getattr(wild_router()(batch), search)(8).sequences.tolist()
        for sequences, demands, capacity in zip(found, batch.demands, batch.capacity, strict=True):
            assert all(is_feasible(routes_of(s), demands.tolist(), capacity) for s in sequences)


def test_an_impossible_sequence_has_no_probability():
    overloaded, repeated, from_the_depot = [0, 1, 5], [0, 3, 5], [3, 4, 5]
    distribution = small_router()(batch_of([2, 2, 1], 3))
    log_prob = distribution.log_prob(torch.tensor([[overloaded, repeated, from_the_depot]]))
    assert log_prob.tolist() == [[-math.inf] * 3]


def test_scoring_all_steps_at_once_is_scoring_them_in_turn():
    policy = small_router().double()
    distribution = policy(random_instances(0, 0, 3, 12, "mixed"))
    sequences = distribution.sample(4).sequences
    in_turn = Autoregressive.step_log_probs(distribution, sequences)
    torch.testing.assert_close(distribution.step_log_probs(sequences), in_turn)


def test_the_policy_ignores_units_and_orientation():
    batch, policy = batch_of([3, 1, 4, 1, 5, 2], 9, count=3), small_router()
    turn = 700 * torch.tensor([[0.6, 0.8], [0.8, -0.6]], dtype=torch.float64)
    moved = batch._replace(coords=batch.coords @ turn + 4e6)
    sequences, log_prob, _ = policy(batch).sample(5)
    torch.testing.assert_close(policy(moved).log_prob(sequences), log_prob, atol=1e-4, rtol=0)


def is_unbiased(callback, scored_share=1.0, shrunk=1.0, repeats=20, copies=400):
    """Hotelling's test, along the enumerated gradient and two random directions."""
    torch.manual_seed(1)
    loads, policy = ([2, 1, 3, 2], 5), small_router()
    policy.scored_share, batch = scored_share, batch_of(*loads)
    every = feasible_sequences(*loads)
    lengths = torch.tensor([length_of(routes_of(s), batch.coords[0].tolist()) for s in every])

    class Centred(tg.CVRP):  # or the estimators with no baseline would be too noisy to tell
        def cost(self, batch, sequences):
            return super().cost(batch, sequences) - lengths.mean()

    callback.bind(policy, Centred())
    distribution, every = policy(batch), torch.tensor([every])
    if isinstance(callback, tg.MultiStart):
        distribution = distribution.starting_at(every[..., 0])
    if isinstance(callback, tg.GreedyRollout):
        callback.challenges = 1
    mean = (distribution.log_prob(every).exp() * lengths).sum()
    trained = [weight for weight in policy.parameters() if weight.requires_grad]
    exact = shrunk * torch.cat([grad.flatten() for grad in torch.autograd.grad(mean, trained)])

    many = tg.CVRPBatch(*(part.expand(copies, *part.shape[1:]) for part in batch[:3]))
    objective = Objective(many, Centred())
    samples = torch.stack([gradient_sample(callback, policy, objective) for _ in range(repeats)])
    directions = torch.cat([exact[:, None], torch.randn(len(exact), 2)], 1)
    errors = ((samples - exact) @ directions).double()
    assert errors[:, 0].std() / repeats**0.5 < 0.04 * exact.square().sum(), "too noisy to tell"
    t_squared = repeats * errors.mean(0) @ torch.linalg.solve(errors.T.cov(), errors.mean(0))
    return stats.f.sf(t_squared * (repeats - 3) / (3 * (repeats - 1)), 3, repeats - 3) > 1e-4


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Reinforce", {}),
        ("LeaveOneOut", {}),
        ("WithoutReplacement", {"variant": "baseline"}),
        ("UnorderedSet", {}),
        *(
            pytest.param(name, arguments, marks=pytest.mark.slow)
            for name, arguments in {
                "BatchBaseline": {},
                "ExponentialBaseline": {},
                "Critic": {},
                "GreedyRollout": {},
                "WithoutReplacement": {"variant": "plain"},
            }.items()
        ),
    ],
)
def test_an_unbiased_estimator_matches_the_enumerated_gradient(name, arguments):
    assert is_unbiased(estimator(name, k=4, **arguments))


@pytest.mark.parametrize("chunk", [100, 400])
@pytest.mark.parametrize("starts", [None, [2], [4, 0, 1]])
def test_the_loss_in_chunks_equals_scoring_step_by_step(chunk, starts, monkeypatch):
    monkeypatch.setattr("tourgrad.policies.chunks._NUMBERS_PER_CHUNK", chunk)
    policy = tg.RoutePolicy(8, 2, 1, 8).double()
    distribution = policy(random_instances(0, 0, 5, 5))
    if starts:
        distribution = distribution.starting_at(torch.tensor([starts] * 5))
    found, weights = distribution.sample(3).sequences, torch.randn(5, 3).double()
    steps = tg.Autoregressive.step_log_probs(distribution, found).gather(-1, found[..., None])
    losses = [distribution.surrogate_loss(found, weights), (weights * steps.sum((2, 3))).sum() / 5]
    torch.testing.assert_close(*losses)
    trained = list(policy.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(3 * x, trained, None, True, allow_unused=True) for x in losses)
    )


def test_scoring_a_share_of_the_steps_keeps_the_gradients_mean():
    assert is_unbiased(tg.LeaveOneOut(k=4), scored_share=0.3)


def test_multi_start_has_the_shrunk_gradient_of_the_mean_over_starts():
    assert is_unbiased(tg.MultiStart(k=4), scored_share=0.5, shrunk=3 / 4 / 4)


def test_the_same_test_rejects_the_sample_mean():
    assert not is_unbiased(tg.SampleMean(k=4))


@pytest.mark.parametrize("layout", ["uniform", "mixed"])
def test_random_instances_can_be_served_and_ignore_how_they_are_batched(layout):
    whole, part = (random_instances(5, first, 60 - first, 9, layout) for first in (0, 41))
    assert all(torch.equal(a[41:], b) for a, b in zip(whole[:3], part[:3], strict=True))
    assert ((whole.demands >= 0) & (whole.demands <= whole.capacity[:, None])).all()
    assert ((whole.coords >= 0) & (whole.coords <= 1)).all()
    is_standard = set(whole.demands.flatten().tolist()) == set(range(1, 10))
    assert is_standard == (set(whole.capacity.tolist()) == {20}) == (layout == "uniform")


@pytest.mark.parametrize(("split", "seed"), [("val", 4321), ("test", 1234)])
def test_the_standard_sets_follow_the_published_recipe(split, seed):
    generator, batch = np.random.RandomState(seed), standard_set(split, 20, 3)
    assert (generator.uniform(size=(10000, 2))[:3] == batch.coords[:, 0].numpy()).all()
    assert (generator.uniform(size=(10000, 20, 2))[:3] == batch.coords[:, 1:].numpy()).all()
    assert (generator.randint(1, 10, size=(10000, 20))[:3] == batch.demands.numpy()).all()
    assert batch.capacity.tolist() == [30] * 3


def test_pyvrp_finds_the_enumerated_optimum_once(monkeypatch):
    batch = batch_of([2, 3, 0, 4, 1], 5, count=2)
    optima = [optimum_of(points, [2, 3, 0, 4, 1], 5) for points in batch.coords.tolist()]
    assert references.cached_lengths(batch) is None
    assert references.cache_lengths(batch).tolist() == pytest.approx(optima)
    monkeypatch.setattr("pyvrp.solve", None)
    assert references.cache_lengths(batch).tolist() == pytest.approx(optima)
    assert references.cached_lengths(batch._replace(capacity=batch.capacity + 1)) is None
