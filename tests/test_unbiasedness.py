"""The callbacks' mean gradients, through a real policy, against enumeration of all tours."""

import pytest
import torch
from helpers import POLICIES, all_tours, estimator, numpy_length, objective, possible_tours, small
from scipy import stats

import tourgrad as tg
from tourgrad.functional import distribution as decoding
from tourgrad.problems.tsp.costs import Cost
from tourgrad.problems.tsp.instances import Batch
from tourgrad.solving.tsp import TSP

CITIES, REPEATS, COPIES = 5, 30, 1200


def problem(policy_class):
    policy, coords = small(policy_class), torch.rand(1, CITIES, 2)
    for _ in range(30):  # settles the statistics of batch normalisation, which then stay frozen
        policy(coords)
    policy.eval()
    if policy_class is tg.AttentionModel:  # sharper, as a trained one is
        policy.glimpse_out.weight.data *= 3
    offset = numpy_length(coords.numpy(), all_tours(CITIES)[None].numpy()).mean()
    # Centred, or the estimators without a baseline would be too noisy for the test to tell.
    return policy, coords, lambda coords, tours: numpy_length(coords, tours) - offset


def gradient(loss, policy):
    trained = [param for param in policy.parameters() if param.requires_grad]
    grads = torch.autograd.grad(loss, trained, materialize_grads=True)
    return torch.cat([grad.flatten() for grad in grads]).double()


def exact_gradient(policy, coords, cost, alpha, distribution=None, tours=None):
    distribution = distribution or policy(coords)
    tours = possible_tours(distribution) if tours is None else tours
    log_prob = distribution.log_prob(tours)
    return gradient(
        (log_prob.exp() * (Cost(cost)(Batch(coords), tours) + alpha * log_prob)).sum(), policy
    )


def estimates(callback, policy, coords, cost, alpha):
    copies = objective(coords.expand(COPIES, -1, -1), cost, alpha)
    losses = (callback.estimate(policy(copies.batch.coords), copies)[0] for _ in range(REPEATS))
    return torch.stack([gradient(loss, policy) for loss in losses])


def matches(samples, exact):
    """Hotelling's test, along the exact gradient and four fixed random directions."""
    directions = torch.randn(len(exact), 5, generator=torch.Generator().manual_seed(1)).double()
    directions[:, 0] = exact
    errors = (samples - exact) @ directions
    slope_error = errors[:, 0].std() / REPEATS**0.5 / exact.square().sum()
    assert slope_error < 0.04, "too noisy to tell"
    t_squared = REPEATS * errors.mean(0) @ torch.linalg.solve(errors.T.cov(), errors.mean(0))
    return stats.f.sf(t_squared * (REPEATS - 5) / (5 * (REPEATS - 1)), 5, REPEATS - 5) > 1e-4


def is_unbiased(callback, policy_class, alpha=0.0, scored_share=1.0):
    policy, coords, cost = problem(policy_class)
    policy.training, policy.scored_share = True, scored_share  # its layers stay frozen
    callback.bind(policy, TSP(cost))
    if isinstance(callback, tg.GreedyRollout):
        callback.challenges = 1  # past the first epoch's moving average
    if isinstance(callback, tg.Critic):
        torch.nn.init.normal_(callback.network.head.weight, std=0.02)
    exact = exact_gradient(policy, coords, cost, alpha)
    return matches(estimates(callback, policy, coords, cost, alpha), exact)


@pytest.mark.parametrize(("policy_class", "alpha"), [(POLICIES[0], 0.0), (POLICIES[1], 0.2)])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Reinforce", {}),
        ("BatchBaseline", {}),
        ("ExponentialBaseline", {}),
        ("Critic", {}),
        ("GreedyRollout", {}),
        ("SelfCritical", {}),
        ("LeaveOneOut", {}),
        ("WithoutReplacement", {"variant": "plain"}),
        ("WithoutReplacement", {"variant": "baseline"}),
        ("UnorderedSet", {}),
    ],
)
def test_an_unbiased_estimator_matches_the_enumerated_gradient(
    name, arguments, policy_class, alpha
):
    assert is_unbiased(estimator(name, k=4, **arguments), policy_class, alpha)


@pytest.mark.parametrize("policy_class", POLICIES)
@pytest.mark.parametrize("name", ["LeaveOneOut", "UnorderedSet"])
def test_scoring_a_share_of_the_steps_keeps_the_gradients_mean(name, policy_class):
    assert is_unbiased(estimator(name, k=4), policy_class, scored_share=0.3)


@pytest.mark.parametrize(("alpha", "scored_share"), [(0.0, 1.0), (0.03, 0.5)])
def test_best_of_has_the_gradient_of_the_best_of_m_with_the_bonus_outside(alpha, scored_share):
    policy, coords, cost = problem(tg.CompactPolicy)
    policy.training, policy.scored_share = True, scored_share
    tours = possible_tours(policy(coords))
    f, log_prob = Cost(cost)(Batch(coords), tours)[0], policy(coords).log_prob(tours)[0].double()
    triples = torch.cartesian_prod(*[torch.arange(len(f))] * 3)
    best = log_prob[triples].sum(1).exp() @ f[triples].amin(1)
    exact = gradient(best + alpha * log_prob.exp() @ log_prob, policy)
    callback = tg.BestOf(k=4, m=3)
    assert matches(estimates(callback, policy, coords, cost, alpha), exact)
    declared = callback.exact_loss(policy(coords), objective(coords, cost, alpha), most=30)
    torch.testing.assert_close(gradient(declared, policy), exact, atol=1e-5, rtol=0)


def test_self_critical_measures_from_the_greedy_tour_and_scores_a_share_of_the_steps():
    policy, coords, callback = small(), torch.rand(3, 9, 2), tg.SelfCritical(k=4)
    policy.scored_share = 0.3
    loss, draw = callback.estimate(policy(coords), objective(coords))
    greedy = numpy_length(coords.numpy(), policy(coords).greedy().sequences.numpy())
    coefficients = callback.coefficients(draw)
    assert coefficients.numpy() == pytest.approx((draw.cost.numpy() - greedy) / 4, abs=1e-6)
    assert not loss.isclose((coefficients * draw.log_prob).sum(-1).mean().to(loss), rtol=1e-3)


@pytest.mark.parametrize("moved", [0.0, 0.3])
def test_ppo_is_leave_one_out_weighted_by_the_ratios_that_are_not_clipped(moved):
    policy, coords, callback = small(), torch.rand(4, 7, 2), tg.PPO(k=8)
    draw = callback.draw(policy(coords), objective(coords, alpha=0.1))
    policy.project.weight.data += moved * torch.randn_like(policy.project.weight)
    log_prob = policy(coords).log_prob(draw.tours)
    ratio = (log_prob - draw.log_prob).exp().detach()
    advantage = (draw.cost - draw.cost.mean(-1, keepdim=True)) / 7
    clipped = torch.where(advantage < 0, ratio > 1.2, ratio < 0.8)
    expected = gradient((advantage * ratio * ~clipped * log_prob).sum(-1).mean(), policy)
    found = gradient(callback.loss(policy(coords), draw), policy)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    assert callback.statistics(draw)["clipped_share"] == clipped.float().mean()
    assert clipped.any() == bool(moved)


@pytest.mark.parametrize("policy_class", POLICIES)
def test_the_same_test_rejects_the_sample_mean(policy_class):
    assert not is_unbiased(tg.SampleMean(k=4), policy_class)


@pytest.mark.parametrize("policy_class", POLICIES)
def test_the_same_test_rejects_a_root_gumbel_fixed_at_zero(policy_class, monkeypatch):
    free = decoding.exponential_like

    def fixed_root(like):
        return torch.ones_like(like) if like.shape[-1] == 1 else free(like)

    monkeypatch.setattr(decoding, "exponential_like", fixed_root)
    assert not is_unbiased(tg.WithoutReplacement(k=4, variant="baseline"), policy_class)


@pytest.mark.parametrize("policy_class", POLICIES)
@pytest.mark.parametrize("scored_share", [1.0, 0.5])
def test_multi_start_has_the_shrunk_gradient_of_the_mean_over_starts(policy_class, scored_share):
    policy, coords, cost = problem(policy_class)
    policy.training, policy.scored_share = True, scored_share
    callback, tours = tg.MultiStart(k=4), all_tours(CITIES)[None]
    callback.bind(policy, TSP(cost))
    given_start = policy(coords).starting_at(tours[..., 0])
    exact = exact_gradient(policy, coords, cost, 0.0, given_start, tours) / CITIES
    assert matches(estimates(callback, policy, coords, cost, 0.0), exact * 3 / 4)


def test_the_batch_baseline_leaves_the_instance_out():
    policy, batch = small(), Batch(torch.rand(2, 6, 2))
    callback = tg.BatchBaseline()
    _, draw = callback.estimate(policy(batch.coords), objective(batch.coords))
    torch.testing.assert_close(callback.coefficients(draw), draw.cost - draw.cost.flip(0))


def test_the_moving_average_uses_only_earlier_batches_of_the_same_size():
    policy, callback = small(), tg.ExponentialBaseline()
    draws = [
        tg.Reinforce(1).estimate(policy(batch.coords), objective(batch.coords))[1]
        for batch in (Batch(torch.rand(4, cities, 2)) for cities in (6, 30, 6, 6))
    ]
    baselines = [draw.cost - callback.coefficients(draw) for draw in draws]
    expected = 0.8 * draws[0].cost.mean() + 0.2 * draws[2].cost.mean()
    torch.testing.assert_close(baselines[3], expected.expand(4, 1))


@pytest.mark.parametrize("name", ["StraightThrough", "GumbelSoftmax"])
def test_a_relaxation_has_the_hard_tours_length_in_the_forward_pass(name):
    batch = Batch(torch.rand(3, 7, 2))
    loss, draw = estimator(name, k=2).estimate(small()(batch.coords), objective(batch.coords))
    torch.testing.assert_close(loss, draw.raw_cost.mean())


def test_straight_through_follows_each_steps_expected_two_edges():
    policy, batch = small(), Batch(torch.rand(1, 6, 2))
    loss, draw = tg.StraightThrough().estimate(policy(batch.coords), objective(batch.coords))
    tour, distances = draw.tours[0, 0], torch.cdist(batch.coords, batch.coords)[0]
    probs = policy(batch.coords).step_log_probs(draw.tours)[0, 0].exp()
    by_hand = (probs * (distances[tour.roll(1)] + distances[tour.roll(-1)])).sum()
    torch.testing.assert_close(gradient(loss, policy), gradient(by_hand, policy), atol=1e-5, rtol=0)
