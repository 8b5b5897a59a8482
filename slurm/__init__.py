"""Submission of array jobs to Slurm."""
