"""An array job that fills a store, and a second job that verifies and finishes it."""

import math
import re
import shlex
import shutil
import subprocess
import sys
from datetime import timedelta
from importlib import resources
from pathlib import Path

from rich.filesize import decimal

from shearsim.base import Count, InputError, Model, ShearsimError
from shearsim.datasets.codecs import SHARD_SAMPLES
from shearsim.datasets.estimate import estimate
from shearsim.datasets.plan import Plan
from shearsim.datasets.pool import require_solver

_TASK_S = 600
_DEFAULT_MAX_ARRAY_SIZE = 1001
_VERIFY_S_PER_BYTE = 2e-8


class Site(Model):
    """What sbatch is asked for. None leaves the choice to the estimate, or to the site."""

    tasks: Count | None = None
    partition: str | None = None
    account: str | None = None
    time: str | None = None
    mem: str | None = None
    cpus_per_task: Count = 1
    throttle: Count | None = None
    sbatch: tuple[str, ...] = ()
    """Further arguments, for both jobs. They come last, and so override ours."""


class Submission:
    """Users' values reach sbatch as arguments, and the scripts as quoted words: never as code."""

    def __init__(self, plan: Plan, site: Site) -> None:
        self.plan, self.site = plan, site
        self.root = plan.path
        self.logs = self.root.with_name(f"{self.root.name}.logs")
        self.extra = [word for flags in site.sbatch for word in _words(flags)]
        self.cost = estimate(plan.store())
        shards = math.ceil(plan.count / SHARD_SAMPLES)
        shard_s = min(plan.count, SHARD_SAMPLES) * self.cost.sample_s / site.cpus_per_task
        wanted = site.tasks or math.ceil(shards * shard_s / _TASK_S)
        self.tasks = min(wanted, shards, _max_array_size())
        self.task_s = math.ceil(shards / self.tasks) * shard_s

    def summary(self) -> str:
        cost, count = self.cost, self.plan.count
        return (
            f"{count} samples in {self.tasks} tasks of {self.site.cpus_per_task} CPUs\n"
            f"estimated time: {_clock(self.task_s)} a task, "
            f"{_clock(count * cost.sample_s)} of CPU\n"
            f"estimated size: {decimal(round(cost.stored_bytes))} in {cost.files} files"
        )

    def preview(self) -> str:
        jobs = ("array", self._array_command()), ("finish", self._finish_command("ARRAY_JOB"))
        parts = [f"{shlex.join(command)} <<'END'\n{self._script(job)}END" for job, command in jobs]
        return "\n\n".join([*parts, self.summary()])

    def submit(self) -> str:
        require_solver()
        if not shutil.which("sbatch"):
            raise ShearsimError("sbatch is not on the PATH; use generate, or submit --dry-run")
        # A request that Slurm refuses should leave no store behind.
        _sbatch([*self._array_command(), "--test-only"], self._script("array"))
        self.plan.create()
        self.logs.mkdir(exist_ok=True)
        array = _sbatch(self._array_command(), self._script("array"))
        try:
            finish = _sbatch(self._finish_command(array), self._script("finish"))
        except ShearsimError as error:
            raise ShearsimError(
                f"{error}\nThe array job {array} is queued, but not its check: run verify after it"
            ) from None
        return f"{self.summary()}\narray job {array}, finishing job {finish}; logs in {self.logs}"

    def _array_command(self) -> list[str]:
        throttle = f"%{self.site.throttle}" if self.site.throttle else ""
        return [*self._command("%A_%a", self.task_s), f"--array=0-{self.tasks - 1}{throttle}"]

    def _finish_command(self, array: str) -> list[str]:
        # Last, so that it replaces a user's own dependency, which the array has already met.
        waiting = [f"--dependency=afterany:{array}", "--kill-on-invalid-dep=yes"]
        return self._command("%j_finish", self.cost.stored_bytes * _VERIFY_S_PER_BYTE) + waiting

    def _command(self, log: str, seconds: float) -> list[str]:
        site = self.site
        if "\\" in str(self.logs):
            raise InputError(f"Slurm cannot write logs under a path with a backslash: {self.logs}")
        # Room for slower nodes and for solves that refine further.
        megabytes = math.ceil(1.5 * self.cost.memory_bytes * site.cpus_per_task / 2**20)
        has_memory = any(word.startswith("--mem") for word in self.extra)
        options = {
            "output": f"{str(self.logs).replace('%', '%%')}/{log}.log",
            "partition": site.partition,
            "account": site.account,
            "time": site.time or 15 + math.ceil(5 * seconds / 60),
            "mem": site.mem or (None if has_memory else f"{megabytes}M"),
            "cpus-per-task": site.cpus_per_task,
        }
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        return ["sbatch", "--parsable", *flags, *self.extra]

    def _script(self, job: str) -> str:
        python = Path(sys.executable)
        words = {"python": python, "bin": python.parent, "store": self.root}
        template = resources.files("shearsim.slurm").joinpath(f"{job}.sbatch").read_text()
        quoted = {name: shlex.quote(str(word)) for name, word in words.items()}
        return template.format(count=self.plan.count, tasks=self.tasks, **quoted)


def _words(flags: str) -> list[str]:
    """One --sbatch value: `--name=any text`, or words as a shell would split them."""
    try:
        words = [flags] if re.fullmatch(r"--[\w-]+=((?! -).)*", flags, re.S) else shlex.split(flags)
    except ValueError as error:
        raise InputError(f"sbatch: {flags}: {error}") from None
    if not flags.startswith("-"):
        raise InputError(f"sbatch: {flags!r} is not a flag; write it as --sbatch=--name=value")
    if any(re.match(r"--array|-a|--wrap", word) for word in words):
        raise InputError(f"sbatch: {flags} would leave samples out; use --tasks and --throttle")
    return words


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=math.ceil(seconds))


def _max_array_size() -> int:
    """How many tasks an array from index 0 may have."""
    config = ""
    if shutil.which("scontrol"):
        config = subprocess.run(
            ["scontrol", "show", "config"], capture_output=True, text=True
        ).stdout
    limits = re.findall(r"(?:^MaxArraySize\s*= |max_array_tasks=)(\d+)", config, re.M)
    return max(min(map(int, limits), default=_DEFAULT_MAX_ARRAY_SIZE), 1)


def _sbatch(command: list[str], script: str) -> str:
    """The job's number."""
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    if done.returncode:
        raise ShearsimError(f"Slurm refused the job:\n{done.stderr.strip()}")
    return done.stdout.strip().rpartition("\n")[2].partition(";")[0]
