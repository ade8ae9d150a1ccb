"""What SLURM's environment says about this process."""

import os

from pytorch_lightning.plugins.environments import SLURMEnvironment, TorchElasticEnvironment


def job_id() -> str | None:
    """The id of the batch job that this process is part of. An interactive shell is none."""
    interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return None if interactive else os.environ.get("SLURM_JOB_ID")


def started_tasks() -> int | None:
    """How many copies of this command SLURM started, or None if they are not SLURM's to start."""
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return None
    is_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    return 1 if is_batch_script else int(os.environ["SLURM_NTASKS"])
