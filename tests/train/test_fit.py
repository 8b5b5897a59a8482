import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

import shearsim
from shearsim.base import InputError, RunError, StoreError
from shearsim.train import WaveDataset, fit, load_model, loop, tasks
from shearsim.train.devices import Machine
from shearsim.train.run import Run
from shearsim.train.settings import MODELS, Settings, Stage, load_settings
from tests.helpers import contents, flip_bit, invoke, run, start, wait_for

STAGES = MODELS["paper"]
QUIET = {"device": "cpu", "progress": False}


def curves(folder):
    with open(folder / "curves.csv") as file:
        return [row | {"seconds": None} for row in csv.DictReader(file)]


def assert_same_run(a, b):
    assert curves(a) == curves(b)
    for name in (f"{stage}.{kind}" for stage in STAGES for kind in ("safetensors", "checkpoint")):
        torch.testing.assert_close(load_file(a / name), load_file(b / name), rtol=0, atol=0)


@pytest.fixture
def again(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_the_defaults_are_the_papers():
    first, second, loss = (getattr(Settings(), name) for name in (*STAGES, "loss"))
    assert (first.width, first.batch, second.batch) == (16, 8, 16)
    for stage in first, second:
        assert (stage.epochs, stage.optimizer, stage.rate(0, [])) == (150, "adam", 1e-3)
    assert (loss.kappa, loss.correlation, loss.variation, loss.overlap) == (0.5, 50, 10, 1)


def test_the_plateau_schedule_is_pytorchs():
    optimizer = torch.optim.Adam([torch.zeros(1)], 1e-3)
    # PyTorch waits one epoch more than its patience.
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.8, 4, threshold=0)
    history = np.random.default_rng(0).normal(-np.arange(80) / 30).tolist()
    for epoch, loss in enumerate(history, 1):
        theirs.step(loss + 10)
        assert Stage().rate(0, history[:epoch]) == pytest.approx(theirs.get_last_lr()[0])
    assert Stage().rate(0, history) < 5e-4
    cosine = [Stage(schedule="cosine").rate(done, []) for done in (0, 0.5, 1)]
    assert cosine == pytest.approx([2e-5, 5e-4, 0])


def test_settings_as_people_save_them_and_their_mistakes(tmp_path):
    path = tmp_path / "s.toml"
    path.write_bytes(b'\xef\xbb\xbfSNR_dB = "Clean"\r\n\r\n[Denoiser]\r\nWidth = 8\r\n')
    assert load_settings(path) == Settings(snr_db="clean", denoiser={"width": 8})
    for text, message in {
        "denoiser.widht = 8": "did you mean width",
        "reconstruction.width = 9000": "reconstruction.width: should be less than or equal to 256",
        "snr_db = 'loud'": "^snr_db: should be a valid number",
    }.items():
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            load_settings(path)


def test_a_run_keeps_its_settings_and_its_best_weights(trained, undisturbed):
    rows = curves(trained)
    assert [(row["stage"], row["epoch"]) for row in rows] == [(s, e) for s in STAGES for e in "12"]
    assert json.loads((trained / "run.json").read_text())["settings"]["denoiser"]["width"] == 2
    network = load_model(trained).reconstruction.requires_grad_(False)
    items = WaveDataset(undisturbed, "validation")
    errors = [(network(item["movie"][None]) - item["modulus"] / 100).abs().mean() for item in items]
    best = min(float(row["validation_loss"]) for row in rows[:2])
    assert np.mean(errors) == pytest.approx(best, rel=0.02 if Machine(device="cpu").mixed else 1e-5)


def test_a_worse_epoch_does_not_replace_the_best(again, undisturbed, tiny, monkeypatch):
    terms, before = tasks.DenoiserTask.terms, contents(again)
    worse = lambda *given: {k: v + 100 for k, v in terms(*given).items()}  # noqa: E731
    monkeypatch.setattr(tasks.DenoiserTask, "terms", worse)
    fit(undisturbed, again, tiny, denoiser={"epochs": 3}, **QUIET)
    assert len(curves(again)) == 5
    assert contents(again)["denoiser.safetensors"] == before["denoiser.safetensors"]


@pytest.mark.parametrize(
    "stage", [{}, {"optimizer": "muon", "schedule": "cosine", "frozen_statistics": 0.4}]
)
def test_a_run_broken_after_every_checkpoint_equals_an_unbroken_one(
    undisturbed, tiny, tmp_path, monkeypatch, stage
):
    options = {"samples_per_epoch": 5, **dict.fromkeys(STAGES, stage), **QUIET}
    fit(undisturbed, tmp_path / "whole", tiny, **options)
    write = Run.write_checkpoint

    def write_and_die(*arguments):
        write(*arguments)
        raise MemoryError

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Run, "write_checkpoint", write_and_die)
    for _ in range(8):
        with pytest.raises(MemoryError):
            fit(undisturbed, tmp_path / "broken", tiny, **options)
    fit(undisturbed, tmp_path / "broken", tiny, **options)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_a_run_that_has_begun_keeps_its_model(again, undisturbed):
    with pytest.raises(InputError, match=r"other settings: samples_per_epoch"):
        fit(undisturbed, again, **QUIET)


def test_a_run_that_is_made_longer_equals_a_long_one(trained, undisturbed, tiny, tmp_path):
    fit(undisturbed, tmp_path, tiny, epochs=1, **QUIET)
    fit(undisturbed, tmp_path, tiny, **QUIET)
    assert_same_run(trained, tmp_path)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_command_resumes(trained, undisturbed, tiny, tmp_path, how):
    # Sums depend on the number of threads, and Dask's clusters change these variables.
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(torch.get_num_threads()))
    flags = "--settings", tiny, "--device", "cpu"
    process = start("train", undisturbed, tmp_path, *flags, env=os.environ | threads)
    wait_for((tmp_path / "reconstruction.checkpoint").exists)
    process.send_signal(signal.SIGSTOP)
    with pytest.raises(RunError, match="another process is training"):
        fit(undisturbed, tmp_path, tiny, **QUIET)
    process.send_signal(how)
    process.send_signal(signal.SIGCONT)
    process.communicate()
    assert process.returncode != 0
    with pytest.raises(RunError, match="run train again to resume"):
        load_model(tmp_path)
    fit(undisturbed, tmp_path, tiny, **QUIET)
    assert_same_run(trained, tmp_path)


def test_two_processes_take_the_steps_of_one(undisturbed, tiny, tmp_path):
    """After the first step the statistics are fixed, and so no longer depend on who holds what."""
    stage = {"frozen_statistics": 0.99}
    options = {"precision": "float32", **dict.fromkeys(STAGES, stage), **QUIET}
    one, two = tmp_path / "one", tmp_path / "two"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop._Fitting, "validation_step", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            fit(undisturbed, one, tiny, **options)
    shutil.copytree(one, two)
    fit(undisturbed, one, tiny, **options)
    fit(undisturbed, two, tiny, processes=2, **options)
    for ours, theirs in zip(curves(one)[:2], curves(two)[:2], strict=True):
        for name in "training_loss", "validation_loss":
            assert float(theirs[name]) == pytest.approx(float(ours[name]), rel=1e-4)
    assert len(curves(two)) == 4
    with pytest.raises(InputError, match="3 processes cannot share the batches"):
        fit(undisturbed, two, tiny, processes=3, **options)


def test_sigterm_to_one_of_two_processes_stops_both_at_a_checkpoint(undisturbed, tiny, tmp_path):
    flags = "--settings", tiny, "--device", "cpu", "--processes", 2, "--epochs", 99
    process = start("train", undisturbed, tmp_path, *flags)
    wait_for((tmp_path / "curves.csv").exists)
    ranks = psutil.Process(process.pid).children()
    # Between epochs the signal has its usual effect, so it is sent while it is being caught.
    last = max((rank for rank in ranks if "spawn_main" in str(rank.cmdline())), key=lambda p: p.pid)

    def catching():
        last.suspend()
        caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{last.pid}/status").read_text())[1]
        if found := int(caught, 16) >> (signal.SIGTERM - 1) & 1:
            last.terminate()
        last.resume()
        return found

    wait_for(catching)
    assert process.communicate(timeout=90)[1].endswith("the same command resumes the run\n")
    assert Run.open(tmp_path).read_checkpoint("reconstruction")[1].epochs


def test_a_damaged_sample_in_a_loader_worker_is_named_plainly(copy, tiny, tmp_path):
    for shard in (copy / "displacement").glob("c.*"):
        for share in np.arange(0.01, 0.99, 0.02):
            flip_bit(shard, share)
    with pytest.raises(StoreError, match=r"^sample \d+ [^\n]*$"):
        fit(copy, tmp_path / "run", tiny, workers=1, **QUIET)


def test_an_error_in_two_processes_is_one_line(again, undisturbed, tiny):
    flags = "--settings", tiny, "--device", "cpu", "--processes", 2, "--seed", 4
    done = run("train", undisturbed, again, *flags)
    assert done.returncode == 1
    assert done.stderr.endswith("or train into a new folder\n")
    assert done.stderr.count("\n") == 1


def test_training_and_evaluating_need_no_solver(undisturbed, tiny, tmp_path):
    for name in "basix", "dolfinx", "ffcx", "gmsh", "mpi4py", "numba", "petsc4py", "ufl":
        (tmp_path / f"{name}.py").write_text("open('used', 'a').write(__name__); raise ImportError")
    # SciPy looks for this one, and does without.
    (tmp_path / "sksparse.py").write_text("raise ImportError")
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}, "cwd": tmp_path}
    flags = "--settings", tiny, "--epochs", 1, "--workers", 1
    trained = run("train", undisturbed, "run", *flags, **options)
    assert "denoiser epoch 1 of 1" in trained.stderr
    assert "Warning" not in trained.stderr
    scored = run("evaluate", "run", undisturbed, "--json", **options)
    assert json.loads(scored.stdout)["means"]["denoised"]["mae_kpa"] > 0
    assert not (tmp_path / "used").exists()


def test_without_pytorch_one_line_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; from shearsim.cli import main; main()"
    command = [sys.executable, "-c", code, "train", "store", "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr.startswith("error: torch is missing")


def test_the_patch_model_trains_and_predicts_every_pixel(undisturbed, tiny, tmp_path):
    (tmp_path / "s.toml").write_text(tiny.read_text().replace("epoch = 8", "epoch = 1"))
    flags = "--settings", tmp_path / "s.toml", "--model", "Paper-Patch", "--epochs", 1
    invoke("train", undisturbed, tmp_path / "run", *flags)
    model, movies = (
        load_model(tmp_path / "run"),
        WaveDataset(undisturbed, unit="phantom")[0]["movie"],
    )
    assert model.settings.patches
    assert (model.predict(movies).first_stage > 0).sum() == 42 * 32


@pytest.mark.parametrize("task", [tasks.ReconstructionTask, tasks.DenoiserTask])
@pytest.mark.parametrize("where", ["the loss", "a weight", "the validation loss"])
def test_nan_stops_the_run_and_leaves_its_files_whole(
    again, undisturbed, tiny, monkeypatch, task, where
):
    terms, before = task.terms, contents(again)

    def poisoned(self, batch):
        found = terms(self, batch)
        if where == "a weight":
            next(self.network.parameters()).register_hook(lambda gradient: gradient * np.nan)
        elif self.network.training == (where == "the loss"):
            found = {name: values * np.nan for name, values in found.items()}
        return found

    monkeypatch.setattr(task, "terms", poisoned)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0 if where == "a weight" else 1e9)
    with pytest.raises(RunError, match=f"^{where} became NaN .* epoch 3 of the {task.name}"):
        fit(undisturbed, again, tiny, **{task.name: {"epochs": 3}}, **QUIET)
    assert contents(again) | {"run.json": 0} == before | {"run.json": 0}
    monkeypatch.undo()
    fit(undisturbed, again, tiny, **{task.name: {"epochs": 3, "learning_rate": 1e-4}}, **QUIET)
    assert Run.open(again).curves()[task.name][-1]["learning_rate"] == 1e-4


def test_what_cannot_go_on_is_refused_and_changes_nothing(again, copy, paper, tiny, tmp_path):
    before = contents(again)
    with pytest.raises(InputError, match=r"other settings: reconstruction.width is 3, not 2"):
        fit(copy, again, tiny, reconstruction={"width": 3}, **QUIET)
    with pytest.raises(InputError, match="epochs is 1, not 2"):
        fit(copy, again, tiny, epochs=1, **QUIET)
    with pytest.raises(InputError, match="begun on other samples"):
        fit(paper, again, tiny, **QUIET)
    with pytest.raises(RunError, match="holds other files"):
        fit(copy, copy, tiny, **QUIET)
    (copy / "modulus/c.1.0.0").unlink()
    with pytest.raises(StoreError, match="incomplete"):
        fit(copy, again, tiny, **QUIET)
    brief = shearsim.load_recipe(tracking={"frames": 6, "axial_pixels": 16}, count=1)
    shearsim.generate(brief.replace(phantom={"diameter_mm": 0}), tmp_path / "s", workers=1)
    with pytest.raises(InputError, match="frames is 6"):
        fit(tmp_path / "s", tmp_path / "new", tiny, **QUIET)
    assert contents(again) == before
    assert not (tmp_path / "new").exists()


def test_another_denoiser_can_follow_the_same_first_stage(again, undisturbed, tiny):
    before = contents(again)
    for path in again.glob("denoiser.*"):
        path.unlink()
    fit(undisturbed, again, tiny, denoiser={"width": 3}, loss={"variation": 0}, **QUIET)
    assert load_model(again).denoiser.modulus_head.in_channels == 3
    assert contents(again)["reconstruction.safetensors"] == before["reconstruction.safetensors"]


def test_damaged_or_foreign_files_are_named(again, tmp_path):
    flip_bit(again / "denoiser.safetensors", 0.9)
    with pytest.raises(RunError, match=r"denoiser.safetensors is damaged: its checksum"):
        load_model(again)
    torch.save({"weight": torch.ones(1)}, again / "reconstruction.safetensors")
    with pytest.raises(RunError, match=r"reconstruction.safetensors is damaged"):
        load_model(again)
    (again / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(RunError, match="format version 99; upgrade"):
        load_model(again)
    with pytest.raises(RunError, match="is not a run"):
        load_model(tmp_path)
