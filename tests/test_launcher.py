"""`run`, with a stand-in for micromamba that counts its calls."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MICROMAMBA = """#!/bin/sh
echo create >> "$CALLS"
[ -z "$FAIL" ] || exit 1
while [ "$1" != -p ]; do shift; done
sleep 0.3
mkdir -p "$2/bin"
printf '#!/bin/sh\\necho pip >> "$CALLS"\\n' > "$2/bin/python"
printf '#!/bin/sh\\necho "$1"; exit 7\\n' > "$2/bin/hello"
chmod +x "$2"/bin/*
"""


@pytest.fixture
def clone(tmp_path, monkeypatch):
    clone = tmp_path / "a clone"
    shutil.copytree(ROOT / "tools", clone / "tools")
    for name in "run", "environment.yml", "pyproject.toml":
        shutil.copy(ROOT / name, clone)
    (tmp_path / "micromamba").write_text(MICROMAMBA)
    (tmp_path / "micromamba").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    return clone


def calls(clone, copies=1):
    """Run `hello` and return the set-up steps that it took."""
    log = Path(os.environ["CALLS"])
    log.write_text("")
    runs = [
        subprocess.Popen([clone / "run", "hello", "a b"], stdout=subprocess.PIPE)
        for _ in range(copies)
    ]
    assert [(run.communicate()[0], run.returncode) for run in runs] == [(b"a b\n", 7)] * copies
    return log.read_text().split()


def test_it_sets_up_once_and_again_only_after_a_change(clone):
    assert calls(clone, copies=3) == ["create", "pip"]
    assert calls(clone) == []
    assert not (clone / ".conda").exists()
    for name, steps in ("pyproject.toml", ["pip"]), ("environment.yml", ["create", "pip"]):
        (clone / name).write_text("changed")
        assert calls(clone) == steps
    assert calls(clone.rename(clone.with_name("moved"))) == ["create", "pip"]
    assert clone.with_name("moved").joinpath(".conda/env").exists()


def test_a_failed_set_up_says_so_and_is_tried_again(clone):
    failed = subprocess.run(
        [clone / "run", "hello"], env=os.environ | {"FAIL": "1"}, capture_output=True
    )
    assert b"set-up failed" in failed.stderr
    assert failed.returncode == 1
    assert calls(clone) == ["create", "pip"]
