"""Making a dataset: on this machine, as one of many ranks or tasks, or on a Dask cluster."""

import os
import threading
from contextlib import closing

from shearsim.base import InputError, ShearsimError, StoreError
from shearsim.datasets.card import finish
from shearsim.datasets.codecs import SHARD_SAMPLES
from shearsim.datasets.fill import fill
from shearsim.datasets.launchers import ALONE, Place, usable_cores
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
    place: Place = ALONE,
) -> Status:
    """Create, resume or extend a store. Raises `ShearsimError` if any sample fails.

    `phantoms` is a CSV table that replaces the random draw. `workers` defaults to every core that
    the process may use. `scheduler` is the address of a Dask cluster to use instead. `place` is
    this process's rank among those that share the work, all of which must make this call.
    """
    if workers is not None and scheduler:
        raise InputError("workers: a Dask cluster has its own; give workers or scheduler")
    if workers is not None and workers < 1:
        raise InputError(f"workers: {workers} is not positive")
    if scheduler:
        return _checked(_on_dask(Plan(recipe, store, count, seed, phantoms), scheduler, progress))
    with place.failing_together():
        require_solver()
        plan = Plan(recipe, store, count, seed, phantoms)
        made = plan.create()
    workers = workers or usable_cores(place.size)
    place = place.among_those_with((os.path.realpath(plan.path), plan.count))
    return work(made, plan.count, place, workers, progress)


def work(store: Store, count: int, place: Place, workers: int, progress: bool) -> Status:
    """Make this place's share of the first `count` samples. The last to end finishes the store."""
    samples = _by_shard(count)[place.rank :: place.size]
    with (
        place.failing_together(),
        closing(Pool(workers)) as pool,
        progress_bar(sum(map(len, samples)), progress and place.rank == 0) as advance,
    ):
        status = fill(store, samples, pool, advance)
    status = Status.total(place.gather(status))
    with place.failing_together():
        if place.rank == 0 or (status.made and not place.world):
            finished = finish(store.folder)
            if place.world and status.done == store.count and not finished:
                raise StoreError(f"the ranks do not all see {store.folder.url}; it must be shared")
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
