"""Training a model's stages into a run's folder, or going on with what is there."""

import dataclasses
import functools
import math
import operator
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from shearsim.base import InputError, RunError, named
from shearsim.datasets.progress import open_complete
from shearsim.datasets.store import Location, Store
from shearsim.files import PARTIAL, locked, occupied
from shearsim.train import tasks
from shearsim.train.bins import limits, training_bins
from shearsim.train.clips import require_alike
from shearsim.train.data import WaveDataset
from shearsim.train.devices import Machine
from shearsim.train.folds import fold_folder, folded
from shearsim.train.loop import fit_task
from shearsim.train.models import CompactModel, SpeedModel
from shearsim.train.run import DESCRIPTION, FAMILIARITY, Progress, Run, checksum
from shearsim.train.settings import Settings, SettingsLike, load_settings
from shearsim.train.stack import Stack
from shearsim.train.team import Team, launch

_LOCK = "lock"


def fit(
    stores: Location | Sequence[Location],
    run: str | os.PathLike[str],
    settings: SettingsLike = None,
    *,
    epochs: int | None = None,
    start: str | os.PathLike[str] | None = None,
    device: str = "auto",
    processes: int | None = None,
    precision: str = "auto",
    workers: int | None = None,
    progress: bool = True,
    **changes: Any,
) -> None:
    """Fit a model on the training split of one or more stores. Calling it again resumes.

    `settings` is a TOML file, and other keywords change it: `model="paper"`,
    `compact={"width": 16}`. `epochs` sets every stage's epochs. `start` is a run, or "compact"
    for the shipped model, to fine-tune. With `hminet={"folds": 5}`, each fold has a run in `run`.
    """
    parent = None if start is None else Run.open(start)
    defaults = _fine_tuning(parent.settings) if parent else {}
    for begun in Path(run), fold_folder(Path(run), 1):
        if not parent and any(begun.glob("*.checkpoint")) and (begun / DESCRIPTION).exists():
            defaults["model"] = Run.open(begun).settings.model
    settings = load_settings(settings, defaults, **changes)
    if epochs is not None:
        settings = settings.replace(**{stage: {"epochs": epochs} for stage in settings.stages})
    machine = Machine(device=device, processes=processes, precision=precision, workers=workers)
    opened, lesions = open_complete(stores), settings.hminet
    if not lesions.folds and fold_folder(Path(run), 1).exists():
        raise RunError(f"{run} holds a cross-validation; give the same --folds to resume it")
    if not lesions.folds or lesions.fold:
        _fit_run(opened, Path(run), settings, parent, machine, progress)
        return
    if occupied(Path(run)) and not any(Path(run).glob(f"{fold_folder(Path(), '*')}")):
        raise RunError(f"{run} holds other files; train into a new folder")
    for fold in range(1, lesions.folds + 1):
        own = settings.replace(hminet={"fold": fold})
        _fit_run(opened, fold_folder(Path(run), fold), own, parent, machine, progress)


def _fit_run(
    opened: list[Store],
    folder: Path,
    settings: Settings,
    parent: Run | None,
    machine: Machine,
    progress: bool,
) -> None:
    if settings.hminet.fold and settings.hminet.folds:
        opened = [folded(opened, settings.hminet.fold, settings.hminet.folds)]
    # What cannot be trained on is refused before a folder or a process is made.
    unit = tasks.first_unit(settings)
    items, _ = (tasks.dataset(opened, split, unit, settings) for split in ("train", "validation"))
    records = [_record(items, number) for number in range(len(opened))]
    wanted = Run(folder, settings, None if settings.model == "hminet" else items.grid, records)
    if parent:
        wanted = dataclasses.replace(wanted, parent=_inheritance(parent, wanted))
    batch = math.gcd(*(stage.batch for stage in settings.stages.values()))
    launch(functools.partial(_fit_stages, wanted, parent, opened, progress), machine, batch)


def _fit_stages(run: Run, parent: Run | None, stores: list[Store], shown: bool, team: Team) -> None:
    shown = shown and team.rank == 0
    with ExitStack() as held:
        with team.failing_together():
            if team.rank == 0:
                held.enter_context(_claimed(run))
        if shown:
            print(f"training {run.settings.model} on {team}", file=sys.stderr, flush=True)
        model = run.new_model(run.settings)
        for stage in run.settings.stages if parent else ():
            parent.load_weights(stage, model.get_submodule(stage))  # type: ignore[union-attr]
        if isinstance(model, CompactModel):
            _fit_compact(tasks.CompactTask(model, stores, team), run, shown)
        elif isinstance(model, SpeedModel):
            task = tasks.SpeedTask(model, stores, team)
            if not parent:
                task.fit_constants()
            fit_task(task, run, team, shown)
        elif isinstance(model, Stack):
            fit_task(tasks.ReconstructionTask(model, stores, team), run, team, shown)
            fed_by = _best(run, "reconstruction", model.reconstruction.to(team.device))
            fit_task(tasks.DenoiserTask(model, stores, team, shown), run, team, shown, fed_by)
        else:
            kind = tasks.RegionalTask if run.wave_grid else tasks.LesionTask
            fit_task(kind(model, stores, team), run, team, shown)
    if shown:
        scored = run.folder.parent if run.settings.hminet.fold else "it"
        print(f"{run.folder} is trained; shearsim evaluate scores {scored}", file=sys.stderr)


def _fit_compact(task: tasks.CompactTask, run: Run, shown: bool) -> None:
    with task.team.failing_together():
        if not run.parent and not run.checkpoint_path(task.name).exists():
            task.fit_constants()
    fit_task(task, run, task.team, shown)
    with task.team.failing_together():
        fed_by = _best(run, task.name, task.network)
        if task.team.rank == 0 and run.read_progress(FAMILIARITY).fed_by != fed_by:
            task.fit_familiarity()
            run.write_weights(FAMILIARITY, task.model.familiarity, Progress(fed_by=fed_by))


def _best(run: Run, stage: str, network: torch.nn.Module) -> int:
    """Put a stage's best weights back, and give their checksum."""
    run.load_weights(stage, network)
    return checksum(network.state_dict())


def _fine_tuning(parent: Settings) -> dict[str, Any]:
    """The defaults of a run that starts from another's weights."""
    return {"model": parent.model} | {
        name: stage.model_dump(include={"width", "optimizer", "schedule", "input", "frames"})
        | {"learning_rate": type(stage)().learning_rate / 5}
        for name, stage in parent.stages.items()
    }


def _inheritance(parent: Run, run: Run) -> dict[str, Any]:
    if parent.folder.resolve() == run.folder.resolve():
        raise InputError(f"{run.folder} is the run to start from; fine-tune into a new folder")
    with named(f"{parent.folder} cannot be fine-tuned here: "):
        if parent.wave_grid and run.wave_grid:
            parent.grid.require(run.grid, str(parent.folder))
        if parent.settings.model == run.settings.model == "st3dcnn":
            require_alike(parent.recipe, run.recipe, str(parent.folder))
        if (name := parent.settings.model) == run.settings.model in ("st3dcnn", "hminet"):
            was, now = (getattr(one.settings, name).input for one in (parent, run))
            if was != now:
                raise InputError(f"it reads {was}, and not {now}")
    old, new = (
        (settings.model, *(f"width {stage.width}" for stage in settings.stages.values()))
        for settings in (parent.settings, run.settings)
    )
    if old != new:
        raise InputError(f"{parent.folder} is {', '.join(old)}; it cannot start {', '.join(new)}")
    return {
        "checksum": checksum(parent.load().state_dict()),
        "stores": parent.lineage,
        "valid": parent.valid.model_dump(exclude={"diameter_mm", "edge_contact"}),
        "seconds": parent.seconds(),
    }


def _record(items: WaveDataset, number: int) -> dict[str, Any]:
    store, samples = items.stores[number], items.samples[number]
    return {
        "id": store.attrs["shearsim_id"],
        "count": store.count,
        "phantoms": store.attrs["phantoms"]["checksum"],
        "training_samples": len(samples),
        "snr_db": items.levels(number),
        "bins": training_bins(store),
        "recipe": store.attrs["recipe"],
        "valid": {} if store.recipe.harmonic else limits(store, samples),
    }


@contextmanager
def _claimed(run: Run) -> Iterator[None]:
    """Hold a folder that is empty, or whose run can go on under these settings."""
    folder = run.folder
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if DESCRIPTION not in names and any(n != _LOCK and not n.endswith(PARTIAL) for n in names):
        raise RunError(f"{folder} holds other files; train into a new folder")
    with ExitStack() as held:
        try:
            held.enter_context(locked(folder / _LOCK, wait=False))
        except BlockingIOError:
            raise RunError(f"another process is training in {folder}") from None
        if (folder / DESCRIPTION).exists():
            _check_goes_on(Run.open(folder), run)
        for partial in folder.glob(f"*{PARTIAL}"):
            partial.unlink()
        libraries = {name: version(name) for name in ("shearsim", "lightning")}
        run.describe(libraries | {"torch": str(torch.__version__)})
        yield


def _check_goes_on(old: Run, new: Run) -> None:
    """A stage that has not begun may change.

    One that has may lower its learning rate, and on a `plateau` schedule it may grow longer.
    """
    if not any(map(old.has_begun, old.settings.stages)):
        return
    samples = operator.itemgetter("id", "count", "phantoms")
    if list(map(samples, old.stores)) != list(map(samples, new.stores)):
        raise InputError(f"{old.folder} was begun on other samples; train into a new folder")
    if (old.parent or {}).get("checksum") != (new.parent or {}).get("checksum"):
        raise InputError(f"{old.folder} was begun from other weights; give the same --from")
    allowed: dict[str, Any] = {"valid": new.settings.valid.model_dump()}
    for name, was in old.settings.stages.items():
        now = getattr(new.settings, name)
        if not old.has_begun(name):
            allowed[name] = now.model_dump()
            continue
        if not old.checkpoint_path(name).exists():
            raise RunError(f"{old.checkpoint_path(name)} is gone, so the run cannot go on")
        done, allowed[name] = old.read_progress(name), {}
        if was.schedule == "plateau" and not was.frozen_statistics:
            allowed[name]["epochs"] = max(now.epochs, len(done.epochs) + bool(done.step))
        if len(done.epochs) < now.epochs:
            allowed[name]["learning_rate"] = min(was.learning_rate, now.learning_rate)
    if not old.has_begun("denoiser"):
        allowed["loss"] = new.settings.loss.model_dump()
    if changes := old.settings.replace(**allowed).differences(new.settings):
        raise InputError(
            f"{old.folder} was begun with other settings: {'; '.join(changes)}. "
            "Give the same ones to resume it, or train into a new folder"
        )
