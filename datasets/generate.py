"""Making a dataset: on this machine, as one of many ranks or tasks, or on a Dask cluster."""

import threading
from contextlib import closing
from typing import Any

from shearsim.base import InputError, ShearsimError
from shearsim.datasets.card import finish
from shearsim.datasets.codecs import SHARD_SAMPLES
from shearsim.datasets.fill import fill
from shearsim.datasets.launchers import Place, find_place, usable_cores
from shearsim.datasets.plan import Plan
from shearsim.datasets.pool import Pool, require_solver
from shearsim.datasets.progress import Status, progress_bar
from shearsim.datasets.recipe import RecipeLike
from shearsim.datasets.store import Location, Store

_on_dask_thread = threading.local()


def generate(
    recipe: RecipeLike,
    store: Location,
    *,
    count: int | None = None,
    seed: int = 0,
    phantoms: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Status:
    """Create, resume or extend a store. Raises `ShearsimError` if any sample fails.

    `phantoms` is a CSV table that replaces the random draw. `workers` defaults to every core that
    the process may use. `scheduler` is the address of a Dask cluster to use instead. Under mpirun
    or srun, the ranks share the work.
    """
    if workers is not None and scheduler:
        raise InputError("workers: a Dask cluster has its own; give workers or scheduler")
    if workers is not None and workers < 1:
        raise InputError(f"workers: {workers} is not positive")
    if not scheduler:
        require_solver()
    plan = Plan(recipe, store, count, seed, phantoms)
    if scheduler:
        return _checked(_on_dask(plan, scheduler, progress))
    return work(plan.create(), plan.count, find_place(), workers, progress)


def work(store: Store, count: int, place: Place, workers: int | None, progress: bool) -> Status:
    """Make this place's share of the first `count` samples. The last to end finishes the store."""
    samples = _by_shard(count)[place.rank :: place.size]
    outcome: Status | Exception
    with (
        closing(Pool(workers or usable_cores(place.size))) as pool,
        progress_bar(sum(map(len, samples)), progress and place.rank == 0) as advance,
    ):
        try:
            outcome = fill(store, samples, pool, advance)
        except Exception as error:  # The other ranks must hear of it, or they would wait for ever.
            outcome = error
    outcomes: list[Any] = place.world.allgather(outcome) if place.world else [outcome]
    for part in outcomes:
        if isinstance(part, Exception):
            raise part
    status = Status.total(outcomes)
    if place.rank == 0 or (status.made and not place.world):
        finish(store.folder)
    return _checked(status)


def _checked(status: Status) -> Status:
    if not status.complete:
        raise ShearsimError(f"{status}\nThe rest is stored. The same command tries these again.")
    return status


def _by_shard(count: int) -> list[range]:
    return [range(count)[first : first + SHARD_SAMPLES] for first in range(0, count, SHARD_SAMPLES)]


def _on_dask(plan: Plan, scheduler: str, progress: bool) -> Status:
    from distributed import Client, as_completed

    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"scheduler: cannot reach {scheduler}: {error}") from None
    with client, progress_bar(plan.count, progress) as advance:
        store, parts = plan.create(), []
        tasks = client.map(_dask_task, _by_shard(plan.count), path=store.folder.root, pure=False)
        for _, part in as_completed(tasks, loop=client.loop, with_results=True):
            parts.append(part)
            advance(part.count)
    finish(store.folder)
    return Status.total(parts)


def _dask_task(samples: range, path: str) -> Status:
    """Each thread keeps a solver process, so that the worker itself is never held up or crashed."""
    if not hasattr(_on_dask_thread, "pool"):
        require_solver()
        _on_dask_thread.pool = Pool(1)
    return fill(Store.open(path), [samples], _on_dask_thread.pool)
