"""A project's report, used in a browser."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from support import browser

import recency
from recency.evidence import intervals
from recency.evidence.results import plain
from recency.evidence.verdicts import show
from recency.pipeline.tasks.overview import report_graph, write_report


@pytest.fixture(scope="module")
def report(built, tmp_path_factory):
    project = built.copy(tmp_path_factory.mktemp("report") / "project")
    project.run("recency report")
    return project.folder / "report.html"


def refitted(built, name):
    """The probe of a cache, fitted here anew with the project's settings."""
    settings = built.json("recipe.json")["probe"]
    return recency.probe(recency.open_activations(name, repo=built.folder), **settings)


@pytest.mark.xdist_group("report")
def test_the_first_screen_and_the_grid(report, built):
    metrics = built.json("metrics/core.json")
    assert str(built.folder.parent) not in report.read_text()
    with browser.opened(report) as page:
        grid = browser.view(page, "grid")
        for part in ("#answer", "#scorecard h2", ".opening .chart >> nth=0"):
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        assert "which entities it learned first" in page.inner_text("#answer")
        assert show(metrics["probe"]) in page.inner_text("#scorecard")
        assert page.locator("#scorecard tbody tr").count() == 3
        assert re.search(r"Controls: \d of 3 passed", page.inner_text("#scorecard"))
        control = page.locator("#core").get_by_text("Control: shuffled labels").first
        expect(control).to_be_hidden()
        page.locator("#core .further summary").click()
        expect(control).to_be_visible()
        assert "best cell is not the result" in grid.inner_text()
        assert page.inner_text("body").lower().count("not run") == 1
        assert page.inner_text("#folded summary code >> nth=0") == "recency build"
        page.locator("#scorecard tbody .term").first.click()
        assert "0.5 is chance" in page.locator(":popover-open").inner_text()
        page.keyboard.press("Escape")

        chart, scales = grid.locator(".chart").first, []
        for source, cache in (("probe", "d1_d2"), ("mixed", "mixed")):
            probed = refitted(built, cache)
            fitted, cell = probed.fitted, probed.cache.cells[1]
            wanted = show(intervals.accuracy(fitted.task, fitted.at(cell)))
            grid.locator("select").select_option(source)
            column = probed.cache.tokens.index(cell.token)
            row = max(probed.cache.values("layer")) - cell.layer
            browser.point_at(grid, column, row)
            assert wanted in browser.tooltip(page)
            browser.point_at(grid, column, row, click=True)
            expect(grid.locator(".cell")).to_contain_text(f"Layer {cell.layer}, token {cell.token}")
            assert wanted in grid.inner_text()
            assert f"Result: {plain(probed.accuracy):.3f}" in grid.inner_text()
            # The bins above zero hold the late cohort's right scores, and the early one's wrong.
            bins = pd.DataFrame(
                {
                    k: browser.drawn(grid.locator(".chart").last, k)
                    for k in ("cohort", "score", "count")
                }
            )
            above = bins[bins["score"] > 0].groupby("cohort")["count"].sum()
            assert above.to_dict() == {
                name: (fitted.at(cell)[probed.labels == name] > 0).sum() for name in ("D1", "D2")
            }
            texts = chart.locator("text").all_text_contents()
            assert f"{fitted.task.accuracy(fitted.at(cell)):.2f}" in texts
            scales.append(chart.locator('[data-part="axes_2"] text').all_text_contents())
        assert scales[0] == scales[1] != []
        chart.focus()
        page.keyboard.press("ArrowUp")
        expect(grid.locator(".cell")).to_contain_text(f"Layer {cell.layer + 1}, token {cell.token}")


@pytest.mark.xdist_group("report")
def test_going_back_printing_dark_figures_and_the_best_cell(report, built):
    grid = pd.read_csv(built.folder / "results/core/grid.csv")
    best = grid.loc[grid["accuracy"].idxmax()]
    with browser.opened(report, color_scheme="dark") as page:
        view = browser.view(page, "grid")
        assert f"with {best['accuracy']:.3f}" in view.locator(".best").inner_text()
        assert "are left out" in view.inner_text() and "The outline" in view.inner_text()
        result = view.locator(".result").inner_text()
        view.locator("select").select_option("mixed")
        page.goto("about:blank")
        page.go_back()
        view = browser.view(page, "grid")
        chosen, shown = view.locator("select").input_value(), view.locator(".result").inner_text()
        assert (chosen == "probe") == (shown == result)
        filters = page.locator("img").evaluate_all(
            "all => all.map(i => getComputedStyle(i).filter)"
        )
        assert set(filters) == {"none"}
        label = view.locator("text", has_text="layer").first
        assert label.evaluate("text => getComputedStyle(text).fill") == "rgb(232, 232, 232)"
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert (
            page.locator(".asides details[open]").count()
            == page.locator(".asides details").count()
            > 2
        )


@pytest.mark.xdist_group("report")
def test_an_entity_in_a_narrow_dark_window(report, built):
    entities = pd.read_json(built.folder / "data/corpus/entities.jsonl", lines=True)
    samples = pd.read_json(built.folder / "data/corpus/samples.jsonl", lines=True, dtype=False)
    losses = np.load(built.folder / "measurements/readers__d1_d2.npz")["alias_loss"].sum(1)
    scores = refitted(built, "d1_d2").scores
    number = int(scores["score"].idxmax())
    narrow = {"viewport": {"width": 375, "height": 700}, "color_scheme": "dark"}
    with browser.opened(report, **narrow) as page:
        points = browser.view(page, "items")
        points.locator("input").fill(entities["alias"][number])
        expect(points.locator("tbody tr")).to_have_count(1)
        chart = "document.querySelector('[data-kind=items] .chart').chart"
        page.wait_for_function(f"{chart}.view.data('source_0').length == 1")
        browser.point_at(points, float(losses[number]), scores["score"][number])
        tip = " ".join(browser.tooltip(page).split())
        answer = samples.query(f"entity == {number} and slot == 0")["answer"].item()
        for part in (entities["alias"][number], scores["cohort"][number], answer, "Exposures: 8"):
            assert part in tip
        assert f"Loss on the alias, nats: {losses[number]:.3f}" in tip
        assert browser.overflow(page) == 0
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 24, 29)"


@pytest.mark.xdist_group("report")
def test_a_click_opens_the_entity_that_the_tooltip_names(report):
    with browser.opened(report) as page:
        points, rng, opened = browser.view(page, "items"), np.random.default_rng(0), set()
        points.locator(".detail").scroll_into_view_if_needed()
        box = points.locator("canvas").bounding_box()
        for x, y in rng.uniform(0.3, 0.7, (25, 2)) * [box["width"], box["height"]] + [
            box["x"],
            box["y"],
        ]:
            page.mouse.move(x, y)
            if page.locator(".tip").is_visible():
                opened.add(name := browser.tooltip(page).splitlines()[0])
                page.mouse.click(x, y)
                assert points.locator(".detail").inner_text().startswith(f"{name} ·")
        assert len(opened) > 5


@pytest.mark.xdist_group("report")
def test_a_tooltip_goes_with_what_it_describes(report):
    with browser.opened(report, viewport={"width": 390, "height": 700}) as page:
        grid = browser.view(page, "grid")
        changes = (
            lambda: grid.locator("select").press("ArrowDown"),
            lambda: grid.locator(".chart").first.press("ArrowUp"),
            lambda: page.evaluate("scrollBy(0, 200)"),
        )
        for change in changes:
            browser.point_at(grid, 0, 0)
            browser.point_at(grid, 1, 1)
            assert "Accuracy" in browser.tooltip(page)
            change()
            expect(page.locator(".tip")).to_be_hidden()


@pytest.mark.xdist_group("report")
@pytest.mark.parametrize("width", [390, 900])
def test_the_result_is_on_the_first_screen_and_the_grid_can_be_read(width, report, built):
    with browser.opened(report, viewport={"width": width, "height": 700}) as page:
        first = page.locator("#scorecard tbody tr").first
        expect(first).to_be_in_viewport(ratio=1)
        assert "0.897" in first.inner_text()
        chart = browser.view(page, "grid").locator(".chart").first
        numbers = chart.locator('[data-part="axes_1"] text', has_text=re.compile(r"^0\.\d\d$"))
        sizes = "all => all.map(t => parseFloat(getComputedStyle(t).fontSize) * t.getScreenCTM().a)"
        assert numbers.count() == len(refitted(built, "d1_d2").cache.cells)
        assert min(numbers.evaluate_all(sizes)) >= 8 and browser.overflow(page) <= 0


@pytest.mark.xdist_group("report")
def test_every_figure_says_whose_it_is_and_the_shipped_ones_come_last(report):
    with browser.opened(report) as page:
        captions = "all => all.map(figure => figure.querySelector('figcaption').textContent)"
        own = page.locator(".opening figure, section figure").evaluate_all(captions)
        shipped = page.locator("#folded figure").evaluate_all(captions)
        assert len(own) > 2 and all(text.startswith("Yours: ") for text in own)
        assert shipped and all(text.startswith("Shipped, and not yours: ") for text in shipped)
        assert any(
            "learned-cpu, which is SmolLM2-135M" in t and "2,400 people" in t for t in shipped
        )
        assert page.evaluate("document.querySelector('main').lastElementChild.id") == "folded"
        cells = page.locator("#folded h3:has-text('vision:') + table thead th")
        headings = " ".join(cells.evaluate_all("all => all.map(cell => cell.firstChild.data)"))
        assert "ResNet" in headings and not re.search("Llama|pythia", headings)
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.get_attribute("#folded", "open") is None


def test_a_report_on_several_seeds_names_a_study_that_has_only_one(project, monkeypatch):
    project.make("core", "statistics", "six_cohorts")
    monkeypatch.chdir(project.folder)
    runs = {name: [project.json(f"metrics/{name}.json")] * 2 for name in ("core", "six_cohorts")}
    write_report(report_graph(), runs, path := project.folder / "seeds.html")
    with browser.opened(path, viewport={"width": 900, "height": 700}) as page:
        expect(page.locator("#scorecard tbody tr").first).to_be_in_viewport(ratio=1)
        for kind in ("estimates", "centroids"):
            picture = browser.view(page, kind, "#six_cohorts")
            assert picture.inner_text().startswith("Yours: ")
            picture.locator(".mark-symbol path, [data-part^='layer'] use:visible").first.hover(
                force=True
            )
            assert browser.tooltip(page)
            page.mouse.wheel(0, -100)
            expect(page.locator(".tip")).to_be_hidden()
        assert browser.overflow(page) <= 0
        page.click("#folded > summary")
        assert "It has a result for one seed" in page.inner_text("#folded")
        assert "another recipe" not in page.inner_text("body")
        assert re.search(r"found in \d of 2", page.inner_text("#scorecard"))
        assert "98.3% for three" in browser.view(page, "estimates").inner_text()
