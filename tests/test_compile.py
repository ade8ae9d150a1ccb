"""The compile switch, on the CPU. Most tests trace for real, but leave out the code generation."""

import logging

import pytest
import torch
from helpers import POLICIES, TINY_RUN, load, small
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

import tourgrad as tg
from tourgrad.functional import compiling
from tourgrad.networks import evaluating, trained_weights

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    compiling._compile.cache_clear()


@pytest.fixture
def compile_with(monkeypatch):
    """Have the switch hand whole graphs, forward and backward, to another compiler."""
    compile = torch.compile

    def use(compiler):
        backend = aot_autograd(fw_compiler=lambda graph, _: make_boxed_func(compiler(graph)))
        monkeypatch.setattr(
            torch,
            "compile",
            lambda function, mode, **options: compile(
                function, backend=backend, fullgraph=True, **options
            ),
        )

    return use


@pytest.fixture
def graphs(compile_with):
    seen = []
    compile_with(lambda graph: seen.append(graph) or graph.forward)
    return seen


def nodes(graphs):
    return [node for graph in graphs for node in graph.graph.nodes]


def dtype(node):
    return getattr(node.meta.get("val"), "dtype", torch.int64)


def step(policy, mode, cities, method="stochastic_beam_search"):
    """The tours, their log-probabilities as sampled and as scored, and the latter's gradient."""
    torch.manual_seed(cities)
    policy.compile_mode = mode
    distribution = policy(torch.rand(3, cities, 2))
    tours, sampled, _ = getattr(distribution, method)(4)
    scored = distribution.log_prob(tours)
    return tours, sampled, scored, torch.autograd.grad(scored.sum(), trained_weights(policy))


def assert_like_eager(policy, *arguments):
    results = [step(policy, mode, *arguments) for mode in ("default", None)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


def test_a_range_of_sizes_is_compiled_twice_and_gives_the_eager_results(graphs, caplog):
    policy, counts = tg.CompactPolicy(width=32, layers=1), []
    with caplog.at_level(logging.INFO, "tourgrad"):
        for cities in (5, 5, 7, 6, 20, 33, 64):
            assert_like_eager(policy, cities)
            counts.append(len(graphs))
    assert counts == [5, 5, 10, 10, 10, 10, 10]  # the encoder and scoring both ways, and a step
    assert sum("Compiling" in message for message in caplog.messages) == 6
    assert not any(dtype(node).is_complex for node in nodes(graphs))


def test_the_graphs_do_not_grow_with_the_tour(graphs):
    sizes = []
    for cities in (5, 15):
        torch.compiler.reset()
        graphs.clear()
        assert_like_eager(small(tg.AttentionModel), cities, "sample")
        sizes.append([len(graph.graph.nodes) for graph in graphs])
    assert sizes[0] == sizes[1]
    # On CUDA, torch 2.11 gives only 0 or 1 for the position of the largest bool.
    positions = [
        node for node in nodes(graphs) if node.target in (aten.max.dim, aten.argmax.default)
    ]
    assert positions
    assert all(dtype(node.args[0]) != torch.bool for node in positions)


def test_under_autocast_the_tables_are_differentiated_in_float32(graphs):
    policy = tg.CompactPolicy(width=2, encoder=torch.nn.Identity())  # all its weights are tables'
    coords, gradients = torch.rand(3, 6, 2), []
    for policy.compile_mode in (None, "default"):
        with torch.autocast("cpu", torch.bfloat16):
            distribution = policy(coords)
            loss = distribution.log_prob(policy.eval()(coords).greedy().sequences).sum()
        gradients.append(torch.autograd.grad(loss, trained_weights(policy.train())))
    assert graphs
    assert not any(dtype(node) == torch.bfloat16 for node in nodes(graphs))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("error", [-1e-7, 1e-7])
def test_the_search_survives_a_kernel_that_rounds_its_minimum_apart(compile_with, error):
    class Fusing(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            result = super().call_function(target, args, kwargs)
            if target is aten.min.dim:
                return result[0] * (1 + error), result[1]
            return result * (1 + error) if target is aten.amin.default else result

    policy, found = small(tg.AttentionModel, fixed_start=True).eval(), []
    distribution = policy(torch.rand(8, 16, 2))
    compile_with(lambda graph: Fusing(graph).run)
    for distribution.compile_mode in (None, "default"):
        torch.manual_seed(0)
        found.append(distribution.stochastic_beam_search(4))
    torch.testing.assert_close(*found, atol=1e-3, rtol=0)


def test_evaluation_is_never_compiled(graphs):
    policy = small()
    policy.compile_mode = "default"
    with evaluating(policy):
        policy(torch.rand(2, 5, 2)).greedy()
    assert not graphs


def fit(tourgrad, mode, *more):
    arguments = [*TINY_RUN, "--trainer.accelerator=cpu", "--trainer.max_steps=3", *more]
    tourgrad("fit", *arguments, f"--model.compile_mode={mode}", f"--run_dir=run-{mode}")
    return load(f"run-{mode}/checkpoints/last.ckpt")["state_dict"]


def test_accumulated_gradients_outlive_the_memory_of_cuda_graphs(
    tourgrad, compile_with, monkeypatch
):
    """As CUDA graphs do, the start of a step here overwrites what the last one's graphs gave."""
    memory = []

    def lend_memory(graph):
        def run(*inputs):
            outputs = graph(*inputs)
            given = {x.untyped_storage().data_ptr() for x in inputs if torch.is_tensor(x)}
            storages = [x.untyped_storage() for x in outputs if torch.is_tensor(x)]
            memory.extend(storage for storage in storages if storage.data_ptr() not in given)
            # A gradient that nothing else refers to becomes `.grad` without a copy.
            return outputs

        return run

    def overwrite():
        while memory:
            memory.pop().fill_(255)

    compile_with(lend_memory)
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", overwrite)
    more = ["--trainer.accumulate_grad_batches=2", "--model.learning_rate=1e-3"]
    weights = [fit(tourgrad, mode, *more) for mode in ("reduce-overhead", "null")]
    assert memory
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("policy_class", POLICIES)
@pytest.mark.parametrize("method", ["sample", "stochastic_beam_search"])
def test_generated_code_gives_the_eager_results_at_every_size(policy_class, method):
    policy = policy_class(width=24, heads=2, layers=1, feed_forward=8)
    with torch._inductor.config.patch(fallback_random=True):
        for cities in (6, 9, 16, 21, 40):
            assert_like_eager(policy, cities, method)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["MultiStart", "GumbelSoftmax"])
def test_a_compiled_curriculum_trains_like_an_eager_one(tourgrad, estimator):
    more = [f"--estimator={estimator}", "--data.grow_from=5", "--trainer.max_steps=8"]
    more += ["--trainer.accumulate_grad_batches=2", "--model.learning_rate=1e-3"]
    with torch._inductor.config.patch(fallback_random=True):
        weights = [fit(tourgrad, mode, *more) for mode in ("default", "null")]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
