"""Forward physics: materials, pushes, weak forms, time marching and probes."""

import os

# DOLFINx starts PETSc, whose handler would turn a job's SIGTERM into a crash report.
os.environ.setdefault("PETSC_OPTIONS", "-no_signal_handler")
