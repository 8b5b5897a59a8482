"""Training both stages into a run's folder, or going on with what is there."""

import functools
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from shearsim.base import InputError, RunError, merge
from shearsim.datasets.store import Location, Store
from shearsim.files import PARTIAL, locked
from shearsim.train import tasks
from shearsim.train.bins import training_bins
from shearsim.train.data import open_complete
from shearsim.train.devices import Machine
from shearsim.train.loop import fit_task
from shearsim.train.run import DESCRIPTION, Run, checksum
from shearsim.train.settings import STAGES, Settings, SettingsLike, load_settings
from shearsim.train.stack import Stack
from shearsim.train.team import Team, launch

_LOCK = "lock"


def fit(
    stores: Location | Sequence[Location],
    run: str | os.PathLike[str],
    settings: SettingsLike = None,
    *,
    epochs: int | None = None,
    device: str = "auto",
    processes: int | None = None,
    precision: str = "auto",
    workers: int | None = None,
    progress: bool = True,
    **changes: Any,
) -> None:
    """Fit both stages on the training split of one or more stores. Calling it again resumes.

    `settings` is a TOML file, and other keywords change it: `model="paper-patch"`,
    `reconstruction={"width": 8}`. `epochs` sets both stages' epochs.
    """
    if epochs is not None:
        changes = merge(changes, {stage: {"epochs": epochs} for stage in STAGES})
    settings = load_settings(settings, **changes)
    machine = Machine(device=device, processes=processes, precision=precision, workers=workers)
    locations = [stores] if isinstance(stores, str | os.PathLike) else stores
    opened = [open_complete(location) for location in locations]
    for split in "train", "validation":
        items = tasks.dataset(opened, split, "patch" if settings.patches else "region", settings)
    wanted = Run(Path(run), settings, items.grid, [_record(s, settings) for s in opened])
    batch = math.gcd(settings.reconstruction.batch, settings.denoiser.batch)
    launch(functools.partial(_fit_stages, wanted, opened, progress), machine, batch)


def _fit_stages(run: Run, stores: list[Store], shown: bool, team: Team) -> None:
    shown = shown and team.rank == 0
    with ExitStack() as held:
        with team.failing_together():
            if team.rank == 0:
                held.enter_context(_claimed(run))
        if shown:
            print(f"training {run.settings.model} on {team}", file=sys.stderr, flush=True)
        stack = Stack(run.settings, run.grid)
        fit_task(tasks.ReconstructionTask(stack, stores, team), run, team, shown)
        run.load_weights("reconstruction", stack.reconstruction.to(team.device))
        fed_by = checksum(stack.reconstruction.state_dict())
        fit_task(tasks.DenoiserTask(stack, stores, team, shown), run, team, shown, fed_by)
    if shown:
        print(f"{run.folder} is trained; shearsim evaluate scores it", file=sys.stderr)


def _record(store: Store, settings: Settings) -> dict[str, Any]:
    return {
        "id": store.attrs["shearsim_id"],
        "count": store.count,
        "phantoms": store.attrs["phantoms"]["checksum"],
        "training_samples": int((store.columns["split"] == 0).sum()),
        "snr_db": store.recipe.noise.snr_db if settings.snr_db is None else settings.snr_db,
        "bins": training_bins(store),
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
    if not any(map(old.has_begun, STAGES)):
        return
    if [store | {"snr_db": 0} for store in old.stores] != [s | {"snr_db": 0} for s in new.stores]:
        raise InputError(f"{old.folder} was begun on other samples; train into a new folder")
    allowed: dict[str, Any] = {}
    for name in STAGES:
        was, now = getattr(old.settings, name), getattr(new.settings, name)
        if not old.has_begun(name):
            allowed[name] = now.model_dump()
            continue
        if not old.checkpoint_path(name).exists():
            raise RunError(f"{old.checkpoint_path(name)} is gone, so the run cannot go on")
        done, allowed[name] = old.read_checkpoint(name)[1], {}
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
