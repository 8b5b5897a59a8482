#!/bin/bash
#SBATCH --job-name=shearsim-train
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Train on GPUs, with one task for each. Its arguments are those of shearsim train:
#
#   sbatch train.sbatch STORE RUN
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 train.sbatch STORE RUN
#
# Submit it with shearsim on the PATH. A job that is requeued, or submitted again, resumes.
# Its PyTorch must be a CUDA build: on a login node, set CONDA_OVERRIDE_CUDA for the first ./run.
# Every task must see all its node's GPUs, so do not use --gpus-per-task.
exec srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    shearsim train --device gpu "$@"
