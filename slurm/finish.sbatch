#!/bin/bash
#SBATCH --job-name=shearsim-finish
#SBATCH --nodes=1
#SBATCH --ntasks=1
# Runs however the array ended, and fails unless the store is complete and sound.
exec {python} -P -m shearsim finish {store}
