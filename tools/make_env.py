"""Make or update the environment of `run`, in the folder given. Python 3.8 can run this."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = Path(sys.argv[1])
PREFIX = HOME / "env"
FETCH_MICROMAMBA = """
import asyncio, sys, rattler
async def fetch():
    found = await rattler.solve(
        ["conda-forge"], ["micromamba"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(found, sys.argv[1], show_progress=False)
asyncio.run(fetch())
"""


def call(*command: object, **variables: str) -> None:
    # Standard input and output belong to the user's command.
    streams = {"stdin": subprocess.DEVNULL, "stdout": sys.stderr.fileno()}
    if subprocess.call(list(map(str, command)), env={**os.environ, **variables}, **streams):
        sys.exit(f"run: set-up failed in {command[0]} (see above); run it again to retry")


def micromamba() -> str:
    on_path, fetched = shutil.which("micromamba"), HOME / "tools/bin/micromamba"
    if not on_path and not fetched.exists():
        rattler = HOME / "rattler"
        call(sys.executable, "-m", "pip", "install", "-qU", "--target", rattler, "py-rattler")
        call(sys.executable, "-c", FETCH_MICROMAMBA, HOME / "tools", PYTHONPATH=str(rattler))
    return on_path or str(fetched)


def make_environment() -> None:
    print(f"run: making the environment in {PREFIX}", file=sys.stderr)
    shutil.rmtree(PREFIX, ignore_errors=True)
    channel = ("--override-channels", "-c", "conda-forge")
    call(micromamba(), "create", "-y", *channel, "-p", PREFIX, "-f", ROOT / "environment.yml")


def install_project() -> None:
    pip = (PREFIX / "bin/python", "-I", "-m", "pip", "install", "-q", "--root-user-action=ignore")
    call(*pip, "--no-deps", "--no-build-isolation", "-e", ROOT)


def main() -> None:
    HOME.mkdir(parents=True, exist_ok=True)
    with open(HOME / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Each step ends by copying what it was made from, so a killed one starts again. The
        # copies lie in the environment and go with it. An environment cannot be moved.
        place, here = PREFIX / "made-in", os.fsencode(ROOT) + b"\n"
        moved = not place.exists() or place.read_bytes() != here
        for name, step in (
            ("environment.yml", make_environment),
            ("pyproject.toml", install_project),
        ):
            wanted, copy = (ROOT / name).read_bytes(), PREFIX / name
            if moved or not copy.exists() or copy.read_bytes() != wanted:
                copy.unlink(missing_ok=True)
                step()
                copy.write_bytes(wanted)
        place.write_bytes(here)


if __name__ == "__main__":
    main()
