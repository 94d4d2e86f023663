"""The docs' figures are those of metrics/reference, and their links lead somewhere."""

import re
import runpy

import pytest
from support.projects import ROOT

from recency.evidence.verdicts import look_up, show
from recency.report.reference import reference_runs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_results_page_is_current(monkeypatch):
    monkeypatch.chdir(ROOT)
    text = (ROOT / "docs/results.md").read_text()
    assert runpy.run_path(ROOT / "tools/results.py")["current"](text) == text


@pytest.mark.parametrize("key", ["probe", "embeddings_reset", "readers.alias_loss"])
def test_the_readmes_headline(key, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert show(look_up(reference_runs("pythia-14m", "core")[0], key)) in PAGES[0].read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
