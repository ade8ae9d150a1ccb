"""`tourgrad validate`, `test` and `predict`."""

import json
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from tourgrad.cli.lightning import TrainingCLI
from tourgrad.training.evaluation import Figures
from tourgrad.training.module import policy_module


def evaluate(cli: TrainingCLI) -> None:
    if not cli.start.path:
        raise ValueError("give --ckpt_path FILE, --ckpt_path pretrained or --run_dir DIR")
    predicts, module = cli.command == "predict", cli.model
    if predicts and not cli.config.data.get("predict_file", True):
        raise ValueError("name the instances to solve as --data.predict_file")
    callbacks: list[Callback] = [_PrintPredictions()] if predicts else []
    trainer = cli.build_trainer(callbacks, logger=cli.config_init.trainer.logger or False)
    if predicts:
        trainer.predict(module, datamodule=cli.datamodule, return_predictions=False)
        return
    getattr(trainer, cli.command)(module, datamodule=cli.datamodule, verbose=not cli.config.json)
    if module.evaluation is None:
        raise ValueError("the Trainer's limits leave no batch to evaluate")
    if trainer.is_global_zero:
        figures = module.evaluation.figures | {"decode": module.search.decode}
        print(json.dumps(figures) if cli.config.json else _describe(figures))


def _describe(figures: Figures) -> str:
    def with_error(mean: str, error: str, digits: str) -> str:
        spread = "" if figures[error] is None else f" ± {figures[error]:{digits}}"
        return f"{figures[mean]:{digits}}{spread}"

    parts = [f"Cost {with_error('cost', 'cost_standard_error', '.4f')}"]
    if figures["gap_percent"] is not None:
        parts.append(f"gap {with_error('gap_percent', 'gap_standard_error', 'z.3f')}%")
    tours = figures["tours_per_instance"]
    effort = f", {tours:,.10g} tour{'s' * (tours != 1)} for each instance" if tours else ""
    return (
        f"{', '.join(parts)} (mean ± standard error of {figures['instances']:,} instances)\n"
        f"Search: {figures['decode']}{effort}, {figures['seconds']:.2f} s"
    )


class _PrintPredictions(Callback):
    """One JSON object a line, in the instances' order."""

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        records = policy_module(pl_module).records(batch, outputs)  # the ranks pool theirs
        for record in records if trainer.is_global_zero else ():
            print(json.dumps(record), flush=True)
