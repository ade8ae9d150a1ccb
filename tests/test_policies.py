import copy
import math

import numpy as np
import pytest
import torch
from helpers import POLICIES, is_permutation, small

import tourgrad as tg
from tourgrad.networks import evaluating, trained_weights
from tourgrad.policies import layers
from tourgrad.policies.linear import linear
from tourgrad.problems.tsp.instances import standard_set


@pytest.mark.parametrize("cities", [20, 100])
def test_converted_weights_give_the_published_tours(tourgrad, reference_data, cities):
    folder = reference_data / "attention-model"
    tourgrad("convert", folder / f"tsp{cities}.pt", "published.ckpt")
    expected = np.load(folder / f"expected_tsp{cities}.npz")
    policy = tg.load_policy("published.ckpt")
    with evaluating(policy):
        tours, log_prob, _ = policy(
            standard_set("test", cities, len(expected["greedy_tour"]))
        ).greedy()
    same = (tours[:, 0].numpy() == expected["greedy_tour"]).all(1)
    assert same.mean() >= 0.995
    assert np.abs(log_prob[:, 0].numpy() - expected["greedy_log_prob"])[same].max() < 1e-3


def test_convert_refuses_other_files_and_overwrites_nothing(tourgrad):
    torch.save({"model": {"weight": torch.zeros(2)}}, "other.pt")
    with pytest.raises(SystemExit, match="no Attention Model weights"):
        tourgrad("convert", "other.pt", "new.ckpt")
    with pytest.raises(SystemExit, match="exists"):
        tourgrad("convert", "other.pt", "other.pt")


def by_the_papers_formula(model, coords, tour):
    """The log-probability of each step after the first, for a model with two heads of width 4."""
    h, steps = model.encoder(model.embed(coords))[0], []
    keys, values, logit_keys = model.city_keys(h).chunk(3, -1)
    for step in range(1, len(tour)):
        ends, left = torch.cat([h[tour[0]], h[tour[step - 1]]]), tour[step:]
        query = model.graph_query(h.mean(0)) + model.step_query(ends)
        heads = [
            (keys[left, part] @ query[part] / 2).softmax(0) @ values[left, part]
            for part in (slice(0, 4), slice(4, 8))
        ]
        products = logit_keys[left] @ model.glimpse_out(torch.cat(heads))
        steps.append((10 * (products / math.sqrt(8)).tanh()).log_softmax(0)[0])
    return torch.stack(steps)


@pytest.mark.parametrize("cities", [6, 15, 201])  # merged heads, separate ones, and no factors
@pytest.mark.parametrize("sharpness", [1, 30_000])  # the second makes the factors underflow
def test_the_attention_model_and_its_gradient_are_the_papers(cities, sharpness):
    model = small(tg.AttentionModel, fixed_start=True).double().eval()
    model.step_query.weight.data *= sharpness
    coords = torch.rand(1, cities, 2).double()
    coords[0, :2] = torch.tensor([[0.0, 0], [1, 1]])
    distribution = model(coords)
    tours, sampled, _ = distribution.sample(1)
    expected = by_the_papers_formula(model, coords, tours[0, 0])
    scored = distribution.step_log_probs(tours).gather(-1, tours[..., None])[0, 0, 1:, 0]
    torch.testing.assert_close(scored, expected)
    torch.testing.assert_close(sampled[0, 0], expected.sum(), check_dtype=False)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), trained_weights(model)) for x in (scored, expected))
    )


@pytest.mark.parametrize("training", [True, False])
def test_the_first_layers_shortcut_gives_its_results_gradients_and_statistics(training):
    model = tg.AttentionModel(width=12, heads=3, layers=2, feed_forward=7).double().train(training)
    for tensor in model.encoder[0].norms.state_dict().values():
        tensor += torch.rand(tensor.shape).to(tensor.dtype)
    plain, coords = copy.deepcopy(model), torch.rand(4, 9, 2).double()
    results = []
    for one, h in ((model, model.encode(coords)), (plain, plain.encoder(plain.embed(coords)))):
        weights = [*one.embed.parameters(), *one.encoder.parameters()]
        results.append([h, torch.autograd.grad(h.exp().sum(), weights), one.state_dict()])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("cities", [7, 20])  # the second is above twice the width
def test_the_compact_decoder_is_its_formula(cities):
    model, coords = (
        small(canonical_frame=False, edge_network=True).double(),
        torch.rand(1, cities, 2).double(),
    )
    coords[0, :2] = torch.tensor([[0.0, 0], [1, 1]])
    torch.nn.init.normal_(model.edge_network.out)
    added, in_trees = model.spanning_trees(torch.cdist(coords, coords) * math.sqrt(cities), None)
    h, tour = model.encoder(coords, None, added, in_trees)[0], torch.randperm(cities)
    first, last, left = tour[0], tour[2], tour[3:]
    query, key, value, logit_key = model.project(h).chunk(4, -1)
    logit_key, d = logit_key / math.sqrt(8), torch.cdist(coords, coords)[0] * math.sqrt(cities)
    parts, edges = (query[last] * logit_key).view(-1, 4, 2).sum(-1), model.edge_network
    pair = torch.cat([parts, d[last, :, None].clamp(max=4), (d[last, :, None] + 0.05).log()], 1)
    added = 3 * (pair @ edges.hidden[0].T + edges.bias[0].T).relu() @ edges.out[0].T
    context = key @ model.first_query(h[first]) / math.sqrt(8)
    scores = key @ query[last] / math.sqrt(8) - d[last] + added[:, 1] + context
    logits = parts.sum(1) - pair[:, 5] + in_trees[0, last] + added[:, 0] + context
    logits = logits + logit_key @ (scores[left].softmax(0) @ value[left])
    prospects, rivals = (x @ logit_key.T for x in model.foresight.queries(h).chunk(2, -1))
    rivals = (rivals - 2 * d).fill_diagonal_(-math.inf).softmax(0)
    logits = (
        logits + (prospects * (-d / 1.5).exp())[left].sum(0) - (rivals[left].sum(0) + 0.001).log()
    )
    steps = model(coords).step_log_probs(tour[None, None])
    torch.testing.assert_close(steps[0, 0, 3, left], logits[left].log_softmax(0))


@pytest.mark.parametrize("policy_class", POLICIES)
def test_the_frame_undoes_shift_scale_rotation_reflection_and_order(policy_class):
    policy, coords = small(policy_class, canonical_frame=True).eval(), torch.rand(8, 12, 2).double()
    order = torch.randperm(12)
    turn = torch.tensor([[0.6, 0.8], [0.8, -0.6]], dtype=torch.float64)
    moved = (coords @ turn * 1e4 + 5e6)[:, order]
    assert torch.equal(order[policy(moved).greedy().sequences], policy(coords).greedy().sequences)


@pytest.mark.parametrize("policy_class", POLICIES)
def test_views_are_distinct_and_give_valid_tours(policy_class):
    policy, coords = small(policy_class).eval(), torch.rand(2, 9, 2)
    found = [policy(coords, view).greedy() for view in range(8)]
    assert all(is_permutation(sample.sequences) for sample in found)
    assert len({round(sample.log_prob.sum().item(), 4) for sample in found}) == 8


@pytest.mark.parametrize("rows", [(32, 20), (7, 99)])
def test_the_fast_linear_layer_equals_torchs(rows, monkeypatch):
    monkeypatch.setattr("tourgrad.policies.linear._IS_FASTER", True)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((*rows, 96), (128, 96), (128,))]
    ours, theirs = linear(*inputs), torch.nn.functional.linear(*inputs)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    grads = (torch.autograd.grad(y.sin().sum(), inputs) for y in (ours, theirs))
    torch.testing.assert_close(*grads, atol=5e-3, rtol=1e-3)


def test_both_attention_kernels_agree(monkeypatch):
    policy, coords = small(), torch.rand(3, 10, 2)
    plain = policy.encoder(coords)
    monkeypatch.setattr(layers, "_FEW_CITIES", 0)
    torch.testing.assert_close(policy.encoder(coords), plain)
