"""A real mpirun and a real Dask cluster, on loopback, give the bytes of a local run."""

import os

import pytest
from distributed import Client, LocalCluster

import shearsim
from shearsim.datasets.launchers import find_place, usable_cores
from tests.helpers import COUNT, SHEARSIM, contents, run

MPIRUN = ["mpirun", "-launcher", "fork", "-hosts", "127.0.0.1", "-n"]


def test_mpi_ranks_share_the_work(recipe_file, undisturbed, tmp_path):
    done = run("generate", recipe_file, tmp_path / "s", "--count", COUNT, before=[*MPIRUN, "4"])
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("\n") == 1
    assert done.stdout.startswith(f"{COUNT} of {COUNT} samples done")
    assert contents(tmp_path / "s") == contents(undisturbed)


def test_one_ranks_error_ends_them_all(recipe_file, copy):
    (copy / "modulus/c.2.0.0").unlink()
    (copy / "modulus/c.2.0.0").mkdir()
    done = run("generate", recipe_file, copy, "--count", COUNT, before=[*MPIRUN, "3"])
    assert done.returncode
    assert "Is a directory" in done.stderr


def test_a_rank_that_cannot_even_start_ends_them_all(recipe_file, tmp_path):
    first = [*MPIRUN, "1", *SHEARSIM, "generate", recipe_file, tmp_path / "s", ":", "-n", "1"]
    done = run("generate", "absent.toml", tmp_path / "s", before=first)
    assert done.returncode
    assert "absent.toml is neither" in done.stderr


def test_ranks_with_stores_of_their_own_each_fill_theirs(recipe_file, tmp_path):
    own = [*MPIRUN, "2", "sh", "-c", 'exec "$@" "s$PMI_RANK" --seed "$PMI_RANK"', "sh"]
    assert run("generate", "--count", 2, recipe_file, before=own, cwd=tmp_path).returncode == 0
    assert [shearsim.status(tmp_path / name).done for name in ("s0", "s1")] == [2, 2]


def test_a_dask_cluster_generates_and_then_reduces(recipe_file, undisturbed, tmp_path):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster:
        done = run(
            "generate",
            recipe_file,
            "s",
            "--count",
            COUNT,
            "--scheduler",
            cluster.scheduler_address,
            cwd=tmp_path,
        )
        assert (done.returncode, done.stderr) == (0, "")
        assert contents(tmp_path / "s") == contents(undisturbed)
        with Client(cluster):
            train = shearsim.open_store(tmp_path / "s", split="train")
            assert train.displacement.max().compute() == train.statistics["displacement"]["max"]


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, (0, 1)),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "2"}, (2, 4)),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "SLURM_PTY_PORT": "1"}, (3, 4)),
        (
            {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1", "PMI_SIZE": "1", "PMI_RANK": "0"},
            (0, 1),
        ),
    ],
)
def test_only_a_steps_own_tasks_count_as_ranks(monkeypatch, variables, place):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "ctermid", lambda: "/no/terminal")
    assert find_place()[:2] == place


def test_an_interactive_shell_does_the_whole_job(monkeypatch):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}
    monkeypatch.setattr(os, "environ", step)
    monkeypatch.setattr(os, "ctermid", lambda: os.devnull)
    assert find_place()[:2] == (0, 1)


def test_workers_default_to_the_cores_that_are_allowed(monkeypatch):
    assert 1 <= usable_cores() <= len(os.sched_getaffinity(0))
    assert usable_cores(ranks=2) == 1
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert usable_cores() == 1
