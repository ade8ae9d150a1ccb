"""Each flag and stock callback of the Trainer has its effect, or is refused by name."""

import copy
import inspect
import re
from pathlib import Path

import pytest
import torch
from helpers import assert_same_weights, curve, data, load, small, trainer
from pytorch_lightning import Callback, Trainer, callbacks

import tourgrad as tg

LAST = "run/checkpoints/last.ckpt"


def steps(tag="val/cost"):
    return [step for step, _ in curve("run", tag)]


def saved():
    return sorted(path.name for path in Path("run").rglob("*.ckpt"))


def progress(name):
    return load(LAST)["tourgrad"]["progress"][name]


def callback(name, **arguments):
    return f"callbacks=[{{class_path: {name}, init_args: {arguments}}}]"


EARLY = callback("EarlyStopping", monitor="val/cost", min_delta=9, patience=1, verbose=True)
ACCUMULATING = callback("GradientAccumulationScheduler", scheduling={1: 5})
WORKS = {
    "fast_dev_run=2": lambda said: not Path("run").exists() and "Nothing was saved" in said,
    "max_epochs=1": lambda said: steps() == [5],
    f"min_epochs=3 max_steps=99 {EARLY}": lambda said: steps() == [5, 10, 15],
    f"min_steps=13 max_steps=99 {EARLY}": lambda said: steps("train/cost")[-1] == 13,
    "limit_train_batches=0.6": lambda said: steps() == [3, 6, 9, 10],
    "limit_val_batches=0": lambda said: saved() == ["last.ckpt"] and "last.ckpt" in said,
    "val_check_interval=2": lambda said: steps() == [2, 4, 7, 9, 10],
    "check_val_every_n_epoch=2 max_steps=13": lambda said: steps() == [10, 13],
    "num_sanity_val_steps=2": lambda said: steps() == [5, 10],
    "log_every_n_steps=4": lambda said: steps("train/cost") == [4, 8, 10],
    "enable_checkpointing=false": lambda said: saved() == [] and "solve" not in said,
    "enable_progress_bar=false": lambda said: "left" not in said,
    "enable_model_summary=true": lambda said: "Trainable params" in said,
    "accumulate_grad_batches=5": lambda said: progress("batches") == 50,
    "reload_dataloaders_every_n_epochs=1": lambda said: progress("instances") == 40,
    "precision=64-true": lambda said: (
        load(LAST)["state_dict"]["policy.project.weight"].itemsize == 8
    ),
    "profiler=simple": lambda said: any(
        "run_training_batch" in text
        for text in [said, *map(Path.read_text, Path("run").glob("*.txt"))]
    ),
    "logger=false": lambda said: not any(Path("run").glob("events*")),
    "logger={class_path: CSVLogger, init_args: {save_dir: csv}}": lambda said: (
        "val/cost" in next(Path("csv").rglob("metrics.csv")).read_text()
    ),
    "inference_mode=false use_distributed_sampler=false detect_anomaly=true": lambda said: (
        steps() == [5, 10]
    ),
    f"max_steps=99 {EARLY}": lambda said: steps() == [5, 10] and "did not improve" in said,
    ACCUMULATING: lambda said: progress("batches") == 30,
    callback("ModelCheckpoint", monitor="val/cost", filename="own"): lambda said: (
        "own.ckpt" in saved()
    ),
    callback("ModelSummary", max_depth=2): lambda said: "policy.encoder" in said,
    callback("RichModelSummary", max_depth=2): lambda said: "policy.encoder" in said,
    callback("TQDMProgressBar"): lambda said: "Epoch 1" in said and "left" not in said,
    callback("RichProgressBar"): lambda said: "Epoch 1" in said and "left" not in said,
    f"max_steps=9999 {callback('Timer', duration='00:00:00:01')}": lambda said: (
        progress("fraction") == 1 and progress("batches") < 9999
    ),
    callback("ModelCheckpoint", save_last=True, save_weights_only=True): lambda said: (
        "latest.ckpt" in saved() and "optimizer_states" in load(LAST)
    ),
}
WORKS |= {
    callback("DeviceStatsMonitor", cpu_stats=False): lambda said: steps() == [5, 10],
    callback("SpikeDetection", window=2, rtol=9): lambda said: steps() == [5, 10],
    callback("OnExceptionCheckpoint", dirpath="run"): lambda said: steps() == [5, 10],
    callback("EMAWeightAveraging"): lambda said: "averaging_state" in load(LAST),
    callback("LambdaCallback", on_train_end="builtins.print"): lambda said: "TSPModule(" in said,
    "callbacks=[{class_path: ThroughputMonitor, init_args: {batch_size_fn: builtins.len}, "
    "dict_kwargs: {window_size: 2}}]": lambda said: steps("train/device/batches_per_sec"),
}
REFUSED = {
    callback("LearningRateFinder"): "LearningRateFinder",
    callback(
        "StochasticWeightAveraging", swa_lrs=0.01
    ): "StochasticWeightAveraging.*WeightAveraging",
    callback("ModelPruning", pruning_fn="l1_unstructured"): "ModelPruning",
    callback("BatchSizeFinder"): "BatchSizeFinder",
    callback("BackboneFinetuning"): "BackboneFinetuning",
    f"max_epochs=3 {ACCUMULATING}": "GradientAccumulationScheduler",
    "precision=bf16-true": "precision bf16-true",
    "strategy=ddp_spawn": "ddp_spawn",
    "strategy=fsdp": "FSDP|fsdp",
    "barebones=true": "barebones",
    "accelerator=tpu": "torch_xla",
}


def options(flags):
    names = "|".join(inspect.signature(Trainer).parameters)
    return [f"--trainer.{flag}" for flag in re.split(f" (?=(?:{names})=)", flags)]


@pytest.mark.parametrize("flags", WORKS)
def test_a_flag_or_a_callback_has_its_effect(fit, flags, caplog):
    assert WORKS[flags](fit(*options(flags)) + caplog.text)


@pytest.mark.parametrize("flags", REFUSED)
def test_one_that_would_not_is_refused_by_name(fit, flags):
    with pytest.raises(SystemExit, match=REFUSED[flags]):
        fit(*options(flags))


def test_no_stock_callback_is_left_untried():
    bases = {"Callback", "Checkpoint", "ProgressBar", "BaseFinetuning", "BasePredictionWriter"}
    tried = " ".join([*WORKS, *REFUSED, "LearningRateMonitor", "WeightAveraging"])
    assert [name for name in callbacks.__all__ if name not in bases and name not in tried] == []


class Keep(Callback):
    def __init__(self):
        self.batches, self.weights, self.gradients = [], [], []

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.batches.append(batch.coords)
        self.weights.append(copy.deepcopy(module.policy.state_dict()))
        self.gradients.append(
            [
                torch.cat([x.grad.flatten() for x in part.parameters() if x.grad is not None])
                for part in (module.policy, module.auxiliary)
            ]
        )


def kept(*others, module=None, **flags):
    torch.manual_seed(0)
    run = trainer(tg.Critic(), keep := Keep(), *others, **{"max_steps": 6} | flags)
    run.fit(module or tg.TSPModule(small()), data(), ckpt_path=getattr(module, "resume", None))
    return keep


def test_overfit_batches_repeats_the_first_batches():
    batches = kept(overfit_batches=2).batches
    assert torch.equal(torch.cat(batches), torch.cat(kept().batches[:2] * 3))


def test_the_policy_and_the_critic_are_each_clipped():
    for flags, module in [
        ({}, tg.TSPModule(small(), max_grad_norm=1e-3)),
        ({"gradient_clip_val": 1e-3}, None),
    ]:
        norms = [part.norm().item() for part in kept(module=module, **flags).gradients[-1]]
        assert norms == pytest.approx([1e-3, 1e-3], rel=1e-2)
    by_value = kept(gradient_clip_val=1e-4, gradient_clip_algorithm="value").gradients[-1]
    assert [part.abs().max().item() for part in by_value] == pytest.approx([1e-4, 1e-4])


def test_averaged_weights_are_validated_saved_and_resumed():
    def average(folder, resume=None):
        torch.manual_seed(0)
        module = tg.TSPModule(small())
        module.resume, each = resume, callbacks.ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
        return module, kept(
            callbacks.WeightAveraging(), tg.Checkpointer(folder), each, module=module
        )

    module, keep = average("whole")
    mean = {name: sum(step[name] for step in keep.weights) / 6 for name in keep.weights[0]}
    torch.testing.assert_close(tg.load_policy("whole/last.ckpt").state_dict(), mean)
    loaded = tg.TSPModule.load_from_checkpoint("whole/last.ckpt")
    assert trainer().validate(loaded, data(), verbose=False) == [pytest.approx(module.results)]
    average("resumed", "whole/epoch=0.ckpt")
    assert_same_weights("whole/last.ckpt", "resumed/last.ckpt")


def test_the_learning_rate_finder_serves_a_new_run_in_python_and_refuses_a_resume():
    def run(cities, ckpt_path=None):
        finder = callbacks.LearningRateFinder(num_training_steps=15)
        fitting = trainer(tg.LeaveOneOut(2), finder, tg.Checkpointer("run"), max_steps=2)
        fitting.fit(tg.TSPModule(small()), data(num_cities=cities), ckpt_path=ckpt_path)

    run(5)
    run(5)
    assert saved() == ["best-v1.ckpt", "best.ckpt", "last-v1.ckpt", "last.ckpt"]
    with pytest.raises(ValueError, match="LearningRateFinder"):
        run(5, "run/last.ckpt")


def test_the_trainer_finds_the_best_checkpoint():
    module, run = (
        tg.TSPModule(small()),
        trainer(tg.LeaveOneOut(), tg.Checkpointer("."), max_steps=8),
    )
    run.fit(module, data())
    best = load("best.ckpt")["tourgrad"]["progress"]["results"]
    torch.nn.init.zeros_(module.policy.project.weight)
    assert run.validate(module, data(), ckpt_path="best", verbose=False) == [pytest.approx(best)]
