#!/bin/bash
#SBATCH --job-name=shearsim
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --requeue
#SBATCH --open-mode=append
# Task i makes what is missing of shards i, i + tasks, i + 2 tasks and so on.
# It is harmless to run one twice, even at the same time.
export PATH={bin}:"$PATH"
exec {python} -P -m shearsim task {store} {count} "$SLURM_ARRAY_TASK_ID" {tasks} "${{SLURM_CPUS_PER_TASK:-1}}"
