"""How far a store has come."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from shearsim.base import StoreError
from shearsim.datasets.codecs import INDEX_BYTES, SHARD_SAMPLES, chunk_spans
from shearsim.datasets.launchers import usable_cores
from shearsim.datasets.shards import LOST, Record, read_record, read_shard
from shearsim.datasets.store import Location, Store


@dataclass
class Status:
    """Each sample that was looked at is done, missing, failed or damaged."""

    done: int = 0
    made: int = 0
    """How many of those that are done this run made."""
    missing: list[int] = field(default_factory=list)
    failed: dict[int, str] = field(default_factory=dict)
    damaged: dict[int, str] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.done + len(self.missing) + len(self.failed) + len(self.damaged)

    @property
    def complete(self) -> bool:
        return self.done == self.count

    @classmethod
    def total(cls, parts: Iterable["Status"]) -> "Status":
        total = cls()
        for part in parts:
            total.done += part.done
            total.made += part.made
            total.missing += part.missing
            total.failed |= part.failed
            total.damaged |= part.damaged
        return total

    @classmethod
    def of(cls, samples: range, record: Record, damaged: dict[int, str]) -> "Status":
        status = cls(damaged={i: why for i, why in damaged.items() if i in samples})
        for index in samples:
            if index in record.done:
                status.done += index not in damaged
            elif index in record.failed:
                status.failed[index] = record.failed[index]
            else:
                status.missing.append(index)
        return status

    def __str__(self) -> str:
        lines = [f"{self.done} of {self.count} samples done"]
        if self.missing:
            lines.append(f"{len(self.missing)} missing: {_runs(self.missing)}")
        for state, reasons in ("failed", self.failed), ("damaged", self.damaged):
            groups: dict[str, list[int]] = {}
            for index, why in reasons.items():
                groups.setdefault(why, []).append(index)
            lines += [f"{len(reasons)} {state}:"] * bool(reasons)
            lines += [f"  {_runs(indices)}: {why}" for why, indices in list(groups.items())[:20]]
            lines += [f"  and {len(groups) - 20} more reasons"] * (len(groups) > 20)
        return "\n".join(lines)


def _runs(indices: list[int]) -> str:
    """Such as 0-19, 25."""
    present = set(indices)
    firsts, lasts = (sorted(i for i in present if i + step not in present) for step in (-1, 1))
    runs = [str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True)]
    return ", ".join(runs[:20]) + ", ..." * (len(runs) > 20)


def shard_status(store: Store, shard: int, quick: bool = False) -> Status:
    """`quick` reads only records and shards' indices, and so cannot see a flipped bit."""
    if not quick:
        record, _, damaged = read_shard(store, shard)
        return Status.of(store.samples(shard), record, damaged)
    record, damaged = read_record(store, shard), {}
    for key in (store.shard_key(name, shard) for name in store.fields if record.done):
        spans = chunk_spans(store.folder.read(key, -INDEX_BYTES))
        damaged |= {i: key + LOST for i in record.done if i % SHARD_SAMPLES not in spans}
    return Status.of(store.samples(shard), record, damaged)


def status(store: Location, *, quick: bool = False, progress: bool = False) -> Status:
    """What is done, missing, failed and damaged, and why. `quick` does not read the samples."""
    opened = Store.open(store)
    return survey(opened, lambda shard: shard_status(opened, shard, quick), progress)


def survey(store: Store, look: Callable[[int], Status], progress: bool) -> Status:
    """Look at every shard, on all the cores."""
    parts = []
    threads = ThreadPoolExecutor(min(usable_cores(), 16))
    try:
        with progress_bar(store.count, progress) as advance:
            for part in threads.map(look, store.shards):
                parts.append(part)
                advance(part.count)
    finally:
        threads.shutdown(cancel_futures=True)
    return Status.total(parts)


@contextmanager
def progress_bar(total: int, shown: bool, what: str = "samples") -> Iterator[Callable[[int], None]]:
    """Yields a function that counts samples. A log file gets a line a minute in place of a bar."""
    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not (shown and live))
    task, logged = bar.add_task("", total=total), time.monotonic()

    def advance(count: int) -> None:
        nonlocal logged
        bar.advance(task, count)
        if shown and not live and time.monotonic() - logged > 60:
            console.print(f"{bar.tasks[0].completed:.0f} of {total} {what}")
            logged = time.monotonic()

    with bar if shown and live else nullcontext():
        yield advance


def open_complete(
    stores: Location | Sequence[Location | Store], options: dict[str, Any] | None = None
) -> list[Store]:
    locations = [stores] if isinstance(stores, str | os.PathLike) else stores
    return [one if isinstance(one, Store) else _complete(one, options) for one in locations]


def _complete(location: Location, options: dict[str, Any] | None) -> Store:
    store = Store.open(location, options)
    found = survey(store, lambda shard: shard_status(store, shard, quick=True), progress=False)
    if not found.complete:
        raise StoreError(f"{location} is incomplete; run generate again to finish it.\n{found}")
    return store
