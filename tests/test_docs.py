"""The manual's examples run, its links lead somewhere, and its reference is the schema's."""

import re
import shlex
from pathlib import Path

import pytest

import shearsim
from shearsim.datasets.acquisition import load_acquisition
from shearsim.datasets.cases import read_rows
from shearsim.datasets.cohort import read_cohort
from shearsim.datasets.plan import Plan
from shearsim.datasets.scans import read_scans
from shearsim.train.settings import load_settings
from tests.helpers import invoke
from tools.pages import DOCS, references

PAGES = [*sorted(DOCS.parent.glob("*.md")), *sorted(DOCS.glob("*.md"))]


def examples(page):
    return re.findall(r"(?ms)^```(python|sh|toml|csv)\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, paper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("phantoms.zarr").symlink_to(paper)
    names = {}
    for language, text in examples(page):
        Path("example").write_text(text)
        if language == "python":
            exec(text, names)
        elif language == "toml" and page.name == "training.md":
            assert load_settings("example") != load_settings()
        elif language == "toml" and page.name == "scans.md":
            assert load_acquisition("example").axes
        elif language == "csv" and page.name == "scans.md":
            assert len(read_scans(Path("example"))) == text.count("\n") - 1
        elif language == "csv" and page.name == "liver.md":
            read_cohort("example").require_whole()
        elif language == "csv" and page.name == "lesions.md":
            assert len(read_rows(Path("example"))) == text.count("\n") - 1
        elif language == "toml":
            assert shearsim.load_recipe("example") != shearsim.load_recipe("paper")
        elif language == "csv":
            assert Plan("paper", "unused", phantoms="example").count == text.count("\n") - 1
        else:
            assert {invoke(*shlex.split(line)[1:]).exit_code for line in text.splitlines()} == {0}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_references_are_current():
    for page, text in references().items():
        assert text == (DOCS / page).read_text()
