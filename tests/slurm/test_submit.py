import re
import time

import pytest

import shearsim
from shearsim.base import InputError, ShearsimError
from tests.helpers import COUNT, contents, invoke, run, wait_for

# A shell would run this, were it ever not quoted.
AWKWARD = 'it\'s a "store" $(touch hacked) `touch hacked`; 100%j {x}.zarr'


def submit(*arguments):
    """The array job's number and the finishing job's."""
    output = invoke("submit", *arguments, "--count", COUNT).output
    return re.search(r"array job (\d+), finishing job (\d+)", output).groups()


def states(slurm, job):
    return slurm("squeue", "-h", "-r", "-t", "all", "-o", "%T", "-j", job).split()


def ended(slurm, job):
    def final():
        time.sleep(0.2)
        found = states(slurm, job)
        return found if set(found) <= {"COMPLETED", "FAILED", "CANCELLED"} else None

    return wait_for(final, 120)


def test_an_array_job_gives_the_local_store_whatever_the_path(
    slurm, recipe_file, undisturbed, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    site = [
        "--partition",
        "ci",
        "--account",
        "lab",
        "--time",
        "0:20:00",
        "--mem",
        "2G",
        "--throttle",
        2,
    ]
    extra = ["--sbatch=--comment=two words", "--sbatch", "--export=NONE --nice=1"]
    array, finish = submit(recipe_file, AWKWARD, "--tasks", 3, "--cpus-per-task", 2, *site, *extra)
    job = slurm("scontrol", "show", "job", f"{array}_2")
    for setting in (
        "Account=lab",
        "TimeLimit=00:20:00",
        "Node=2G",
        "CPUs/Task=2",
        "Throttle=2",
        "Comment=two words",
        "Nice=1",
    ):
        assert setting in job
    assert ended(slurm, finish) == ["COMPLETED"]
    assert states(slurm, array) == ["COMPLETED"] * 3
    assert contents(tmp_path / AWKWARD) == contents(undisturbed)
    assert "complete and sound" in (tmp_path / f"{AWKWARD}.logs/{finish}_finish.log").read_text()
    assert not (tmp_path / "hacked").exists()


def test_a_cancelled_task_fails_the_check_and_a_requeued_one_does_no_harm(
    slurm, recipe_file, undisturbed, tmp_path
):
    path = tmp_path / "s.zarr"
    array, finish = submit(recipe_file, path, "--tasks", 3)
    wait_for(lambda: states(slurm, array) == ["RUNNING"] * 3)
    time.sleep(1)
    slurm("scancel", f"{array}_0")
    slurm("scontrol", "requeue", f"{array}_1")
    assert ended(slurm, finish) == ["FAILED"]
    assert "Restarts=1" in slurm("scontrol", "show", "job", f"{array}_1")
    assert shearsim.status(path).missing == list(range(20))
    assert ended(slurm, submit(recipe_file, path)[1]) == ["COMPLETED"]
    assert contents(path) == contents(undisturbed)


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_srun_tasks_share_the_work(slurm, recipe_file, undisturbed, tmp_path, mpi):
    done = run(
        "generate",
        recipe_file,
        tmp_path / "s",
        "--count",
        COUNT,
        before=["srun", "-n2", f"--mpi={mpi}"],
    )
    assert done.returncode == 0, done.stderr
    assert ("task 1 of 2: 20 of 20" if mpi == "none" else "46 of 46") in done.stdout
    assert contents(tmp_path / "s") == contents(undisturbed)


def test_an_array_keeps_within_max_array_size(slurm, tmp_path):
    output = invoke(
        "submit", "paper", tmp_path / "s", "--count", 9000, "--tasks", 400, "--sbatch=--hold"
    ).output
    assert len(states(slurm, re.search(r"array job (\d+)", output)[1])) == 11
    slurm("scancel", "--partition=ci")


def test_slurms_own_refusal_is_reported_and_leaves_nothing(slurm, tmp_path):
    with pytest.raises(ShearsimError, match="invalid partition specified: nowhere"):
        submit("paper", tmp_path / "s", "--partition", "nowhere")
    assert not list(tmp_path.iterdir())


def test_a_dry_run_prints_the_scripts_and_a_fair_estimate_and_writes_nothing(
    paper, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    output = invoke(
        "submit", "paper", tmp_path / "s", "--count", 24, "--tasks", 2, "--dry-run"
    ).output
    assert "--array=0-1" in output
    assert f"shearsim task {tmp_path}/s 24" in output
    assert "estimated time" in output
    megabytes, files = re.search(r"estimated size: ([\d.]+) MB in (\d+) files", output).groups()
    made = [path.stat().st_size for path in paper.rglob("*") if path.is_file()]
    assert int(files) == len(made)
    assert float(megabytes) == pytest.approx(sum(made) / 1e6, rel=0.2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flag", ["--sbatch=--array=0-3", "--sbatch=script.sh", "--tasks=0"])
def test_flags_that_would_lose_samples_are_refused(tmp_path, flag):
    with pytest.raises(InputError):
        invoke("submit", "paper", tmp_path / "s", flag, "--dry-run")
