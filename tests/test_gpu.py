import pytest
import torch
from helpers import ESTIMATORS, POLICIES, estimator, small, trainer
from pytorch_lightning import Callback

import tourgrad as tg

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class ForbidSyncs(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        torch.cuda.set_sync_debug_mode("error" if 2 <= index < 5 else "default")

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("policy_class", POLICIES)
def test_the_gpu_scores_tours_as_the_cpu_does(policy_class):
    policy, coords = policy_class().eval(), torch.rand(8, 20, 2)
    tours, log_prob, _ = policy(coords).sample(4)
    on_gpu = policy.cuda()(coords.cuda()).log_prob(tours.cuda())
    torch.testing.assert_close(on_gpu.cpu(), log_prob, atol=1e-2, rtol=0)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_mixed_precision_step_never_waits_for_the_gpu(name):
    module = tg.TSPModule(small())
    run = trainer(
        estimator(name),
        ForbidSyncs(),
        accelerator="gpu",
        devices=1,
        precision="bf16-mixed",
        max_steps=7,
    )
    run.fit(module, tg.TSPDataModule(10, val_size=8))
    assert module.progress.skipped_updates == 0


@pytest.mark.parametrize("name", ["LeaveOneOut", "WithoutReplacement"])
def test_training_with_cuda_graphs_learns(name):
    module = tg.TSPModule(compile_mode="reduce-overhead")
    run = trainer(
        estimator(name), accelerator="gpu", devices=1, precision="bf16-mixed", max_steps=300
    )
    run.fit(module, tg.TSPDataModule(20))
    assert module.results["val/gap_percent"] < 2.5
