"""What CUDA graphs need, checked on the CPU: whole graphs, and no value read back in a step."""

import pytest
import torch
from helpers import ESTIMATORS, POLICIES, estimator, small, trainer
from pytorch_lightning import Callback
from torch.utils._python_dispatch import TorchDispatchMode

import tourgrad as tg


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("policy_class", POLICIES)
@pytest.mark.parametrize("method", ["sample", "stochastic_beam_search"])
def test_decoding_and_scoring_compile_to_one_graph_with_the_eager_results(policy_class, method):
    policy, coords = small(policy_class), torch.rand(3, 5, 2)

    decode = getattr(tg.TourDistribution, method)

    def step(coords):
        distribution = policy(coords)
        tours = decode(distribution, 2).sequences
        return tours, distribution.log_prob(tours)

    results = []
    for run in (step, torch.compile(step, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(1)
        tours, log_prob = run(coords)
        trained = [param for param in policy.parameters() if param.requires_grad]
        results.append((tours, log_prob, torch.autograd.grad(log_prob.sum(), trained)))
    torch.testing.assert_close(*results)


@pytest.mark.slow
@pytest.mark.parametrize("policy_class", POLICIES)
def test_the_compile_switch_trains_like_eager_and_compiles_once(policy_class):
    weights = []
    for mode in (None, "default"):
        torch.manual_seed(0)
        module = tg.TSPModule(small(policy_class), compile_mode=mode, learning_rate=1e-4)
        with (
            torch._inductor.config.patch(fallback_random=True),
            torch._dynamo.config.patch(error_on_recompile=True),
        ):
            trainer(tg.LeaveOneOut(4), max_steps=3).fit(module, tg.TSPDataModule(5, val_size=4))
        weights.append(module.state_dict())
    torch.testing.assert_close(*weights, atol=3e-4, rtol=0)


class HostReads(TorchDispatchMode, Callback):
    """Notes the operations, from a step's start to its end, that would make a GPU wait."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.add(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))

    def on_train_batch_start(self, trainer, module, batch, index):
        if index in (2, 4):
            self.__enter__() if index == 2 else self.__exit__(None, None, None)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_step_reads_nothing_back_to_the_host(name):
    reads = HostReads()
    data = tg.TSPDataModule(6, batch_size=4, val_size=2)
    trainer(estimator(name), reads, max_steps=5).fit(tg.TSPModule(small()), data)
    assert "_softmax" in reads.seen
    assert not reads.seen & {
        "_local_scalar_dense",
        "nonzero",
        "masked_select",
        "is_nonzero",
        "equal",
    }
