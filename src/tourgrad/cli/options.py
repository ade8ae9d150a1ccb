"""The options of `fit`, `validate`, `test` and `predict`."""

import re
from argparse import HelpFormatter
from pathlib import Path
from typing import Literal, NamedTuple

from jsonargparse import ActionYesNo
from jsonargparse.typing import PositiveInt
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser

from tourgrad.estimators import Estimator
from tourgrad.policies.saving import PRETRAINED, PRETRAINED_CVRP
from tourgrad.problems.base import Problem
from tourgrad.solving.search import Decode
from tourgrad.training.cvrp_data import CVRPDataModule
from tourgrad.training.cvrp_module import CVRPModule
from tourgrad.training.data import ProblemDataModule, StreamDataModule
from tourgrad.training.module import PolicyModule
from tourgrad.training.tsp_data import TSPDataModule
from tourgrad.training.tsp_module import TSPModule

DEFAULT_STEPS = 2000


class BuiltIn(NamedTuple):
    """What `--problem=NAME` stands for."""

    module: type[PolicyModule]
    data: type[StreamDataModule]
    policy: str
    pretrained: Path
    steps: int = DEFAULT_STEPS


PROBLEMS = {
    "tsp": BuiltIn(TSPModule, TSPDataModule, "CompactPolicy", PRETRAINED, steps=1100),
    "cvrp": BuiltIn(CVRPModule, CVRPDataModule, "RoutePolicy", PRETRAINED_CVRP),
}


class Parser(LightningArgumentParser):
    def format_help(self, formatter: HelpFormatter | None = None) -> str:
        """Without the hundreds of torch's modules that are known, and are no policies."""
        return re.sub(
            r",\s+known\s+subclasses:\s+torch\.nn\.Module,[^)]*", "", super().format_help(formatter)
        )


def add_options(parser: LightningArgumentParser, problem: str, command: str) -> None:
    """`problem` is the name of a built-in one, or the path of a class."""
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.set_defaults({"trainer.num_sanity_val_steps": 0, "trainer.enable_model_summary": False})
    if built_in := PROBLEMS.get(problem):
        names = Literal["tsp", "cvrp"] | None
        parser.add_argument("--problem", type=names, help="tsp if unset, or a Problem's path.")
        fixed: set[str | int] = set() if problem == "tsp" else {"cost"}
        parser.add_class_arguments(built_in.module, "model", skip=fixed, fail_untyped=False)
        parser.add_lightning_class_args(built_in.data, "data")
    else:
        parser.add_subclass_arguments(Problem, "problem", fail_untyped=False)
        parser.add_class_arguments(PolicyModule, "model", skip={"cost"}, fail_untyped=False)
        parser.add_lightning_class_args(ProblemDataModule, "data")
        for group in ("model", "data"):
            parser.link_arguments("problem", f"{group}.problem", apply_on="instantiate")
    parser.add_subclass_arguments(
        Estimator, "estimator", fail_untyped=False, help="WithoutReplacement if unset."
    )
    parser.add_optimizer_args()
    parser.add_lr_scheduler_args()
    for name, text in {
        "run_dir": "The run to start or go on with, or whose best checkpoint to evaluate.",
        "ckpt_path": "A checkpoint to resume or evaluate, or last, best or pretrained.",
        "init_weights": "A checkpoint, or pretrained, whose policy a new run starts from.",
    }.items():
        parser.add_argument(f"--{name}", type=str | None, help=text)
    parser.add_argument(
        "--decode",
        type=Decode | None,
        help="To evaluate by. If unset: beam for a width, regions for rounds, or else greedy.",
    )
    for name, text in {
        "width": "Tours for each view or region. If unset, by the decode and the size.",
        "symmetries": "Symmetric views to search. If unset, 1 for greedy, and else up to 32.",
        "rounds": "The effort of regions.",
    }.items():
        parser.add_argument(f"--{name}", type=int | None, help=text)
    if command == "fit":
        steps, text = built_in.steps if built_in else DEFAULT_STEPS, "If the Trainer has no limit."
        parser.add_argument("--default_steps", type=PositiveInt, default=steps, help=text)
    else:
        parser.add_argument("--json", action=ActionYesNo, nargs="?", help="Print only JSON.")
    parser.add_argument(
        "--checkpoint_seconds", type=float, default=300, help="The longest time between saves."
    )
    parser.add_argument(
        "--matmul_precision",
        type=Literal["highest", "high", "medium"],
        default="highest",
        help="Of float32 products. On a GPU, high allows TF32.",
    )
