"""The docs' figures are those of metrics/reference, and their links lead somewhere."""

import re
import runpy

import pytest
from support.projects import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_tables_of_results_are_current(monkeypatch):
    monkeypatch.chdir(ROOT)
    tool = runpy.run_path(ROOT / "tools/results.py")
    for page, tables in tool["tables"]().items():
        text = (ROOT / page).read_text()
        assert tool["current"](text, tables) == text, "Run python tools/results.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
