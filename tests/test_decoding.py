import itertools
import math
import re
from collections import Counter

import pytest
import torch
from helpers import POLICIES, is_permutation, possible_tours, small
from torch import nn

import tourgrad as tg
from tourgrad.functional import Autoregressive, noise
from tourgrad.functional.relaxations import conditional_gumbel


class Chain(Autoregressive):
    """A Markov chain that knows nothing of tours."""

    def __init__(self, transitions, batch, length):
        self.transitions, self.batch, self.length = transitions, batch, length

    def start(self, k):
        return (torch.zeros(self.batch, k, dtype=torch.long),)

    def logits(self, state, step):
        return self.transitions[state[0]]

    def advance(self, state, token, step):
        return (token,)


def assert_frequencies(samples, expected, draws):
    counts = Counter(map(tuple, samples.flatten(0, 1).tolist()))
    assert set(counts) <= set(expected)
    for outcome, p in expected.items():
        assert abs(counts[outcome] - draws * p) < 4.5 * math.sqrt(draws * p * (1 - p)) + 2


def inclusion_probabilities(p, k):
    orders = torch.tensor(list(itertools.permutations(range(len(p)), k)))
    drawn = p.double()[orders]
    chance = (drawn / (1 - drawn.cumsum(1) + drawn)).prod(1, keepdim=True)
    return (
        torch.zeros(len(p)).double().index_add(0, orders.flatten(), chance.expand(-1, k).flatten())
    )


def chain_and_policy(draws):
    chain = Chain(torch.randn(3, 3), draws, 3)
    sequences = torch.cartesian_prod(*[torch.arange(3)] * 3)
    yield chain, sequences, Chain(chain.transitions, 1, 3).log_prob(sequences[None])[0].exp()
    policy, coords = small().requires_grad_(False), torch.rand(1, 5, 2)
    tours = possible_tours(policy(coords))
    yield policy(coords.expand(draws, -1, -1)), tours[0], policy(coords).log_prob(tours)[0].exp()


def test_samples_have_the_scored_frequencies():
    for distribution, sequences, p in chain_and_policy(10_000):
        expected = dict(zip(map(tuple, sequences.tolist()), p.tolist(), strict=True))
        assert_frequencies(distribution.sample(2).sequences, expected, 20_000)


def test_stochastic_beam_search_gives_distinct_samples_with_exact_inclusion_probabilities():
    for distribution, sequences, p in chain_and_policy(20_000):
        found = distribution.stochastic_beam_search(3).sequences
        assert ((found[:, :, None] == found[:, None]).all(-1).sum(-1) == 1).all()
        outcomes = list(map(tuple, sequences.tolist()))
        included = inclusion_probabilities(p, 3).tolist()
        assert_frequencies(found, dict(zip(outcomes, included, strict=True)), 20_000)
        assert_frequencies(found[:, :1], dict(zip(outcomes, p.tolist(), strict=True)), 20_000)


@pytest.mark.parametrize("policy_class", POLICIES)
@pytest.mark.parametrize("frame", [False, True])
@pytest.mark.parametrize("cities", [3, 9, 30])
@pytest.mark.parametrize("method", ["sample", "greedy", "beam_search", "stochastic_beam_search"])
def test_scored_and_sampled_log_probabilities_agree(policy_class, frame, cities, method):
    distribution = small(policy_class, canonical_frame=frame)(torch.rand(5, cities, 2))
    tours, log_prob, _ = getattr(distribution, method)(2)
    assert is_permutation(tours)
    torch.testing.assert_close(distribution.log_prob(tours), log_prob, atol=1e-4, rtol=1e-5)
    steps = distribution.step_log_probs(tours)
    torch.testing.assert_close(steps.gather(-1, tours[..., None]).sum((2, 3)), log_prob)
    torch.testing.assert_close(
        steps.exp(), Autoregressive.step_log_probs(distribution, tours).exp()
    )


@pytest.mark.parametrize("policy_class", POLICIES)
@pytest.mark.parametrize("cities", [7, 20])
@pytest.mark.parametrize("chunk", [100, 900, 10**9])
def test_the_loss_in_chunks_equals_scoring_step_by_step(policy_class, cities, chunk, monkeypatch):
    monkeypatch.setattr("tourgrad.policies.chunks._NUMBERS_PER_CHUNK", chunk)
    policy = small(policy_class, canonical_frame=False).double()
    distribution = policy(torch.rand(5, cities, 2))
    tours, weights = distribution.sample(3).sequences, torch.randn(5, 3).double()
    steps = Autoregressive.step_log_probs(distribution, tours).gather(-1, tours[..., None])
    losses = [distribution.surrogate_loss(tours, weights), (weights * steps.sum((2, 3))).sum() / 5]
    torch.testing.assert_close(*losses)
    parameters = list(policy.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(3 * x, parameters, None, True) for x in losses)
    )


@pytest.mark.parametrize("policy_class", POLICIES)
def test_decoding_leaves_the_distribution_and_earlier_logits_as_they_were(policy_class):
    with torch.no_grad():
        distribution = small(policy_class, fixed_start=True)(torch.rand(3, 7, 2))
        tables = {name: table.clone() for name, table in distribution.pointer.tables().items()}
        state = distribution.advance(distribution.start(1), torch.zeros(3, 1).long(), 0)
        logits = distribution.logits(state, 1)
        before = logits.clone()
        distribution.logits(distribution.advance(state, logits.argmax(-1), 1), 2)
        with torch.inference_mode():
            distribution.greedy(2)
        distribution.sample(2)
        distribution.log_prob(distribution.sample(1).sequences)
    torch.testing.assert_close([logits, distribution.pointer.tables()], [before, tables])


def test_a_share_of_the_steps_is_scored_only_in_training_and_for_the_latest_sample():
    policy, coords, weights = small(), torch.rand(3, 12, 2), torch.randn(3, 4)
    policy.scored_share = 0.2

    def is_exact(distribution, tours):
        exact = (weights * distribution.log_prob(tours)).sum(-1).mean()
        return torch.allclose(distribution.surrogate_loss(tours, weights), exact)

    distribution = policy(coords)
    earlier, latest = (distribution.sample(4).sequences for _ in range(2))
    assert is_exact(distribution, earlier) and not is_exact(distribution, latest)
    distribution = policy.eval()(coords)
    assert is_exact(distribution, distribution.sample(4).sequences)


@pytest.mark.parametrize("policy_class", POLICIES)
def test_log_probabilities_agree_under_mixed_precision(policy_class):
    with torch.autocast("cpu", torch.bfloat16):
        distribution = policy_class()(torch.rand(4, 20, 2))
        tours, log_prob, _ = distribution.stochastic_beam_search(4)
        torch.testing.assert_close(distribution.log_prob(tours), log_prob, atol=1e-3, rtol=0)


@pytest.mark.parametrize("policy_class", POLICIES)
def test_a_beam_of_width_one_is_greedy(policy_class):
    distribution = policy_class()(torch.rand(16, 20, 2))
    assert torch.equal(distribution.beam_search(1).sequences, distribution.greedy().sequences)


@pytest.mark.parametrize("method", ["beam_search", "stochastic_beam_search"])
def test_a_search_wider_than_the_domain_finds_every_tour_once(method):
    tours, log_prob, threshold = getattr(small()(torch.rand(3, 4, 2)), method)(9)
    assert is_permutation(tours)
    assert (log_prob[:, 6:] == -math.inf).all()
    assert all(len(found.unique(dim=0)) == 6 for found in tours[:, :6])
    torch.testing.assert_close(log_prob.exp().sum(1), torch.ones(3))
    assert threshold is None or (threshold == -math.inf).all()


@pytest.mark.parametrize("extreme", [0.0, 1 - 2**-24])
def test_extreme_uniform_draws_pick_no_visited_city(monkeypatch, extreme):
    distribution = small(tg.AttentionModel)(torch.rand(4, 9, 2))
    monkeypatch.setattr(noise.torch, "rand_like", lambda x: torch.full_like(x, extreme))
    for tours, log_prob, _ in (distribution.sample(3), distribution.stochastic_beam_search(3)):
        assert is_permutation(tours)
        assert log_prob.isfinite().all()


def test_conditional_gumbel_noise_is_gumbel_and_picks_the_chosen_token():
    log_probs = torch.tensor([0.6, 0.3, 0.1]).log().expand(100_000, 3)
    chosen = noise.categorical(log_probs.exp())
    gumbel = conditional_gumbel(log_probs, chosen)
    assert ((log_probs + gumbel).argmax(-1) == chosen).float().mean() > 0.9999
    torch.testing.assert_close(gumbel.mean(0), torch.full((3,), 0.5772), atol=0.02, rtol=0)
    torch.testing.assert_close(gumbel.T.cov(), torch.eye(3) * math.pi**2 / 6, atol=0.05, rtol=0)


class Sentences(Autoregressive):
    """A user's recurrent model. Each sentence opens with token 1, and token 0 ends and pads it."""

    length = 4

    def __init__(self, network, prompts):
        self.network, self.prompts = network, prompts

    def start(self, k):
        hidden = self.prompts[:, None].expand(-1, k, -1)
        ended = torch.tensor(False).expand(len(hidden), k)
        return hidden, ended, hidden.to(torch.int8)

    def forced(self, state, step):
        return torch.tensor(1).expand_as(state[1]) if step == 0 else None

    def logits(self, state, step):
        is_word = torch.arange(3) > 0
        return self.network["out"](state[0]).masked_fill(state[1][..., None] & is_word, -math.inf)

    def advance(self, state, token, step):
        hidden = (self.network["recur"](state[0]) + self.network["embed"](token)).tanh()
        return hidden, state[1] | (token == 0), state[2]


@pytest.fixture
def sentences():
    layers = {"embed": nn.Embedding(3, 5), "recur": nn.Linear(5, 5), "out": nn.Linear(5, 3)}
    return Sentences(nn.ModuleDict(layers), torch.randn(2, 5))


def every_sequence(tokens, length, batch):
    return torch.cartesian_prod(*[torch.arange(tokens)] * length).expand(batch, -1, -1)


def test_only_permitted_sequences_have_a_probability(sentences):
    sequences = every_sequence(3, 4, 2)
    p = sentences.log_prob(sequences).exp()
    written = ["".join(map(str, sequence)) for sequence in sequences[0].tolist()]
    permitted = torch.tensor([bool(re.fullmatch("1[12]*0*", text)) for text in written])
    assert torch.equal(p > 0, permitted.expand_as(p))
    torch.testing.assert_close(p.sum(1), torch.ones(2))
    assert (
        sentences.step_log_probs(sequences)[:, :, 0].exp().unique(dim=1).tolist()
        == [[[0, 1, 0]]] * 2
    )


def test_a_sequence_that_leaves_no_token_possible_is_impossible():
    chain = Chain(torch.tensor([[0, -math.inf], [-math.inf, -math.inf]]), 1, 2)
    assert chain.log_prob(torch.tensor([[[0, 0], [1, 0]]])).tolist() == [[0, -math.inf]]


@pytest.mark.parametrize("policy_class", POLICIES)
@pytest.mark.parametrize("frame", [False, True])
def test_of_all_sequences_only_tours_have_a_probability(policy_class, frame):
    distribution = small(policy_class, canonical_frame=frame)(torch.rand(1, 4, 2))
    sequences = every_sequence(6, 4, 1) - 1  # -1 and 4 are no cities
    tours = possible_tours(distribution)
    permitted = (sequences[0, :, None] == tours).all(-1).any(-1)
    log_prob = distribution.log_prob(sequences)[0]
    assert torch.equal(log_prob == -math.inf, ~permitted)
    torch.testing.assert_close(log_prob.exp().sum(), torch.tensor(1.0))
    steps = distribution.step_log_probs(sequences).gather(-1, sequences.clamp(0, 3)[..., None])
    torch.testing.assert_close(steps.sum((2, 3))[0], log_prob)


@pytest.mark.parametrize("method", ["beam_search", "stochastic_beam_search"])
def test_a_wide_search_finds_each_padded_sentence_once(sentences, method):
    found, log_prob, _ = getattr(sentences, method)(20)
    assert (log_prob > -math.inf).sum(1).tolist() == [15, 15]
    assert all(len(rows.unique(dim=0)) == 15 for rows in found[:, :15])
    torch.testing.assert_close(log_prob[:, :15], sentences.log_prob(found)[:, :15])


@pytest.mark.parametrize("method", ["sample", "greedy", "beam_search", "stochastic_beam_search"])
def test_under_autocast_a_users_model_is_decoded_in_float32_and_then_trained(sentences, method):
    with torch.autocast("cpu", torch.bfloat16):
        found, log_prob, _ = getattr(sentences, method)(3)
        scored = sentences.log_prob(found)
    torch.testing.assert_close(scored, log_prob, atol=1e-5, rtol=0)
    assert scored.dtype == torch.float32
    scored.sum().backward()
    assert all(weight.grad.any() for weight in sentences.network.parameters())


@pytest.mark.parametrize(
    ("method", "spoil"),
    [
        ("start", lambda state: state[0]),
        ("start", lambda state: tuple(part[:, :1] for part in state)),
        ("logits", lambda logits: logits[:, :1]),
        ("logits", lambda logits: logits[:, 0]),
        ("logits", lambda logits: logits[..., None]),
        ("forced", lambda token: None if token is None else token[:, 0]),
    ],
)
def test_a_result_of_the_wrong_shape_is_refused(sentences, method, spoil):
    sequences, right = sentences.sample(2).sequences, getattr(sentences, method)
    setattr(sentences, method, lambda *arguments: spoil(right(*arguments)))
    for use in (sentences.sample, sentences.beam_search, lambda _: sentences.log_prob(sequences)):
        with pytest.raises(ValueError, match=f"Sentences.{method} "):
            use(2)


def test_a_search_refuses_a_state_that_it_cannot_reorder(sentences):
    advance = sentences.advance
    sentences.advance = lambda *arguments: (*advance(*arguments)[:2], torch.zeros(2, 5))
    with pytest.raises(ValueError, match=r"advance returned shape \[2, 5\]"):
        sentences.beam_search(2)


def test_sequences_of_the_wrong_length_or_batch_are_refused(sentences):
    for distribution in (sentences, small()(torch.rand(2, 4, 2))):
        sequences = distribution.sample(3).sequences
        for wrong in (sequences[..., :3], sequences[:, 0], sequences[:1]):
            with pytest.raises(ValueError, match=r"shape|instances"):
                distribution.log_prob(wrong)


def test_a_subclass_of_the_tour_distribution_is_told_each_step():
    class Cooling(tg.TourDistribution):
        def logits(self, state, step):
            return super().logits(state, step) * (1 + step)

    plain = small()(torch.rand(2, 6, 2))
    cooling = Cooling(plain.pointer, plain.opening)
    tours, log_prob, _ = cooling.sample(3)
    steps = Autoregressive.step_log_probs(cooling, tours)
    torch.testing.assert_close(steps.gather(-1, tours[..., None]).sum((2, 3)), log_prob)
