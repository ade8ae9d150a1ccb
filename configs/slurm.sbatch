#!/bin/bash
# Trains until the run is finished, however often the job is pre-empted or runs out of time:
#   sbatch --gpus-per-node=4 configs/slurm.sbatch --config configs/h100-tsp100.yaml
# Options before the script's name are sbatch's, and those after it are `tourgrad fit`'s.
#SBATCH --job-name=tourgrad
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# --wait ends the ranks that outlive a crashed one.
# Slurm 22.05 to 23.02 does not pass --cpus-per-task on to srun.
srun --kill-on-bad-exit=0 --wait=120 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    tourgrad fit "$@" \
    --trainer.num_nodes="$SLURM_JOB_NUM_NODES" --trainer.devices="$SLURM_NTASKS_PER_NODE"
status=$?
if [ "$status" -eq 75 ]; then # saved, but unfinished
    # One task of an array has the array's own id, which would requeue its siblings too.
    task=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
    scontrol requeue "${task:-$SLURM_JOB_ID}"
fi
exit "$status"
