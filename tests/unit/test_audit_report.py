"""An audit's report, used in a browser, and how its results show themselves elsewhere."""

import copy
import html
import json
import pickle
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from click.testing import CliRunner
from matplotlib.colors import to_hex
from playwright.sync_api import expect
from support import browser, ships, toys

import recency
from recency.auditing import exploring
from recency.auditing.wording import recited
from recency.cli.main import main
from recency.evidence.results import plain
from recency.evidence.verdicts import show
from recency.figures import style
from recency.figures.curves import Curves
from recency.plumbing.paths import short_labels
from recency.recording.samples import Sample
from recency.report.page import Opening, write_page
from recency.report.views import curves_view, grid_view

pytestmark = pytest.mark.xdist_group("audit report")
HOSTILE = "</script><img src=x onerror=alert(1)><!-- é 古 🐟 {{7*7}}"


@pytest.fixture(scope="module")
def audited(tmp_path_factory, tokenizer):
    """Nineteen months of documents, one of which looks like markup."""
    folder, log = tmp_path_factory.mktemp("audited"), ships.documents(0, 190).drop(columns="step")
    log["date"] = np.repeat(pd.date_range("2021-01-01", periods=19, freq="MS").astype(str), 10)
    log.loc[3, "text"] = HOSTILE
    log.to_json(folder / "log.jsonl", orient="records", lines=True)
    models = {"base": toys.make_model("llama", num_hidden_layers=2)}
    models["tuned"] = ships.trained(models["base"], tokenizer, log["text"], epochs=1)
    for name, model in models.items():
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    options = {"documents": folder / "log.jsonl", "baseline_model": folder / "base"}
    metrics = recency.audit(folder / "tuned", out=folder / "out", bins="month", **options)
    return folder, log, models, metrics


def test_a_document_shows_its_text_with_each_tokens_fall_in_loss(audited, tokenizer):
    folder, log, models, _ = audited
    scores = pd.read_csv(folder / "out/scores.csv")
    assert scores["time"].min() == "2021-01-01"
    scores["time"] = pd.to_datetime(scores["time"]).astype("datetime64[s]").astype(int)
    best = scores.loc[scores["loss_fall"].idxmax()]
    ids = torch.tensor([tokenizer(best["text"]).input_ids])
    base, tuned = (
        torch.nn.functional.cross_entropy(
            m.eval()(ids).logits[0, :-1], ids[0, 1:], reduction="none"
        )
        for m in models.values()
    )
    assert folder.name not in (folder / "out/report.html").read_text()
    with browser.opened(folder / "out/report.html") as page:
        assert "comes from report-text.js" in page.inner_text("header")
        items = browser.view(page, "items")
        browser.point_at(items, 1000 * best["time"], best["loss_fall"], click=True)
        expect(items.locator(".text")).to_have_text(best["text"])
        assert f"Date: {pd.Timestamp(best['time'], unit='s').date()} " in items.inner_text()
        first, *titles = items.locator(".text span").evaluate_all("all => all.map(s => s.title)")
        falls = [float(title.removeprefix("Fall in loss:").split()[0]) for title in titles]
        assert first == "not scored" and falls == pytest.approx((base - tuned).tolist(), abs=0.006)

        items.get_by_role("button", name="Fall in loss").press("Enter")
        worst = scores.loc[scores["loss_fall"].idxmin(), "text"]
        items.locator("tbody button").first.press("Enter")
        expect(items.locator(".text")).to_have_text(worst)

        items.locator("input").fill("ONERROR")
        items.locator("tbody button").click()
        expect(items.locator(".text")).to_have_text(HOSTILE)
        hostile = scores[scores["text"] == HOSTILE].iloc[0]
        page.wait_for_function(
            "document.querySelector('.chart').chart.view.data('source_0').length == 1"
        )
        browser.point_at(items, 1000 * hostile["time"], hostile["loss_fall"])
        assert HOSTILE in browser.tooltip(page) and not page.locator('img[src="x"]').count()

        grid = browser.view(page, "grid")
        assert grid.locator("option").all_inner_texts() == ["The probe", "The baseline model"]
        assert len(set(browser.drawn(grid.locator(".chart").last, "cohort"))) == 19


def test_cohorts_keep_their_labels_as_text_and_the_figures_colours(audited, tmp_path):
    folder, log, *_ = audited
    order = ["never seen", "<img src=x onerror=alert(1)>", "\"']+alert(1)//\\", "c", "d"]
    table = pd.DataFrame({"entity": log["entity"][4:104], "cohort": order * 20})
    recency.audit(folder / "tuned", table, tmp_path, order=order, layers=[0])
    with browser.opened(tmp_path / "report.html") as page:
        items = browser.view(page, "items")
        assert set(items.locator("tbody td:nth-child(2)").all_inner_texts()) == set(order)
        scores = browser.view(page, "grid").locator(".chart").last
        expect(scores).to_contain_text(order[2][:8])
        colours = scores.evaluate("chart => chart.chart.view.scale('color').range()")
    wanted = style.cohort_colours(order, ordered=True).values()
    assert list(map(to_hex, colours)) == list(map(to_hex, wanted))


def test_the_grid_gives_the_result_with_the_digits_of_the_metrics():
    accuracy = 258 / 396  # This is 0.6515 in the metrics, which is just below the half.
    cell = {"layer": 0, "token": 0, "token_text": "a", "accuracy": 0.7}
    grids = pd.DataFrame([{"source": "probe", **cell, "nested": accuracy}])
    view = grid_view(grids, pd.DataFrame([{"cohort": "D1", "counts": "1 2"}]))
    stored = plain({"accuracy": accuracy, "ci_low": 0.5, "ci_high": 0.7})
    assert view.data["cells"][0]["nested"] == show(stored).split()[0]


def test_documents_that_share_a_prompt_are_listed_by_their_scored_text(audited, tmp_path):
    folder, log, *_ = audited
    pairs = {"prompt": "The same 🐟 prompt. " * 5, "completion": log["text"][4:44]}
    documents = pd.DataFrame(pairs).assign(step=range(40))
    recency.audit(folder / "tuned", out=tmp_path, documents=documents, losses_only=True)
    with browser.opened(tmp_path / "report.html") as page:
        names = browser.view(page, "items").locator("tbody button").all_inner_texts()
    assert len(set(names)) == 8 and not any("prompt" in name for name in names)


def test_the_page_alone_holds_no_text_and_no_path(audited, tmp_path, monkeypatch):
    folder, log, *_ = audited
    log = log.assign(
        source=np.resize([f"/home/Ada L/merger/{n}/a.txt" for n in ("wiki", "mail")], 190)
    )
    log[:150].to_csv(tmp_path / "log.csv")
    log[150:].to_csv(tmp_path / "never.csv")
    monkeypatch.chdir(folder.parent)
    models = [
        "--model",
        f"{folder.name}/tuned",
        "--baseline-model",
        folder / "base",
        "--losses-only",
    ]
    command = ["audit", *models, "--documents", tmp_path / "log.csv", "--out", tmp_path / "out"]
    command += ["--held-out", tmp_path / "never.csv", "--covariate", "source"]
    for more in ([], ["--no-text"]):
        done = CliRunner().invoke(main, [*command, *more])
        assert done.exit_code == 0, done.output
        page = html.unescape((tmp_path / "out/report.html").read_text())
        assert not any(
            name in page for name in [*log["entity"], "Ada L", "merger", tmp_path.name, folder.name]
        )
        assert "Row 150 of scores.csv" in page and "wiki/a.txt" in page
        assert (tmp_path / "out/report-text.js").exists() == (not more)
    shutil.copy(folder / "out/report.html", tmp_path / "sent.html")
    with browser.opened(tmp_path / "sent.html", absent="report-text.js") as page:
        assert "holds none of your training text" in page.inner_text("header")
        items = browser.view(page, "items")
        items.get_by_role("button", name="Document").click()
        names = items.locator("tbody button").all_inner_texts()
        assert names == [f"Row {n} of scores.csv" for n in range(1, 9)]


@pytest.fixture(scope="module")
def sourced(audited, tmp_path_factory):
    """Nine sources, and documents that are hard to search, sort or set."""
    folder, out = audited[0], tmp_path_factory.mktemp("sourced")
    log = ships.documents(2, 360).assign(step=np.arange(360) + 1990)
    log["source"] = np.resize(["_internal", "中文", *"abcdefg"], 360)
    log.loc[:5, "text"] = [
        "Zilog went to sea",
        "actor automaton 1996",
        "Linux שלום עולם, מה נשמע?",
        "aa" * 9,
        "北京152 José Núñez",
        "北京 is far",
    ]
    options = {"baseline_model": folder / "base", "held_out": log[270:], "covariates": "source"}
    recency.audit(folder / "tuned", out=out, documents=log[:270], losses_only=True, **options)
    return out / "report.html"


def test_searching_sorting_and_choosing_a_row_on_a_phone(sourced):
    with browser.opened(sourced, viewport={"width": 390, "height": 700}) as page:
        items = browser.view(page, "items")
        for sought, texts in {
            "to": ["Zilog went to sea"],
            "1996": ["actor automaton 1996"],
            "北京": ["北京 is far", "北京152 José Núñez"],
            "jose nunez": ["北京152 José Núñez"],
        }.items():
            items.locator("input").fill(sought)
            assert items.locator("tbody button").all_inner_texts()[: len(texts)] == texts
            expect(items.locator(".text")).to_have_text(texts[0])
        items.locator("input").fill("linux")
        assert items.locator(".text").get_attribute("dir") == "rtl"
        items.locator("input").fill("")
        items.get_by_role("button", name="Document").click()
        assert items.locator("tbody button").all_inner_texts()[1] == "actor automaton 1996"
        cell = items.locator("tbody tr").nth(1).locator("td").nth(1)
        assert cell.inner_text() == "中文"
        cell.click()
        expect(items.locator(".text")).to_have_text("actor automaton 1996")
        expect(items.locator(".text")).to_be_in_viewport()
        assert browser.overflow(page) <= 0
        edges = "cells => Math.max(...cells.map(cell => cell.getBoundingClientRect().right))"
        assert page.locator("td").evaluate_all(edges) <= 390


def test_a_tap_beside_a_point_and_a_listed_stretch_open_the_document(sourced):
    scores = pd.read_csv(sourced.with_name("scores.csv"))
    best = scores.loc[scores["imprint"].idxmax()]
    with browser.opened(sourced, viewport={"width": 390, "height": 700}, has_touch=True) as page:
        items = browser.view(page, "items")
        x, y = browser.place(items, best["time"], best["imprint"])
        page.touchscreen.tap(x, y - 8)
        expect(items.locator(".text")).to_have_text(best["text"])
        assert "ranked by how many tokens longer" in page.inner_text("#verbatim")
        page.locator("#verbatim tbody button").nth(3).click()
        listed = pd.read_csv(sourced.with_name("verbatim.csv"))
        expect(items.locator(".text")).to_have_text(listed["text"][3])
        expect(items.locator(".text")).to_be_in_viewport()


def test_every_source_has_one_colour_and_every_picture_prints(sourced):
    with browser.opened(sourced) as page:
        drawn = "[...document.querySelectorAll('.view')].every(v => v.querySelector('svg, canvas'))"
        page.wait_for_function(drawn)  # without any scrolling
        assert not page.locator("img").count()
        entries = page.locator("#kept .legend li")
        assert set(entries.all_inner_texts()) == {"_internal", "中文", *"abcdefg"}
        styles = entries.evaluate_all("all => all.map(entry => entry.getAttribute('style'))")
        assert len({re.search("#......", style)[0] for style in styles}) == 9


def test_points_have_their_sources_colours_and_a_search_finds_a_source(sourced):
    with browser.opened(sourced) as page:
        items = browser.view(page, "items")
        chart = items.locator(".chart")
        names = chart.evaluate("chart => chart.chart.view.signal('cohorts')")
        colours = chart.evaluate("chart => chart.chart.view.scale('color').range()")
        browser.view(page, "curves", "#kept")
        legend = page.locator("#kept .legend li").evaluate_all(
            "all => all.map(entry => [entry.textContent, entry.style.getPropertyValue('--light')])"
        )
        assert dict(zip(names, colours, strict=True)) == dict(legend) and len(names) == 9
        items.locator("input").fill("_internal")
        expect(items.locator(".count")).to_have_text("1 to 8 of 30")


def test_a_bare_audit_says_what_each_missing_answer_needs_and_links_its_rows(audited, tmp_path):
    folder, log, *_ = audited
    documents = log[["text"]].assign(source=np.resize(["x" * 150, "web"], len(log)))
    metrics = recency.audit(folder / "tuned", out=tmp_path, documents=documents, report_text=False)
    verdict, row = metrics["verdict"], metrics["verbatim"]["longest_row"]
    reasons = {
        verdict["log_reason"]: "log_exposures",
        verdict["order_reason"]: "log_exposures",
        metrics["kept"]["imprint_reason"]: "--baseline-model and --held-out",
        verdict["reason"]: "a column step",
    }
    assert verdict["order"] is verdict["found"] is metrics["kept"]["imprint"] is None
    assert (
        pd.read_csv(tmp_path / "scores.csv")["verbatim"][row - 1] == metrics["verbatim"]["longest"]
    )
    phone = {"viewport": {"width": 390, "height": 700}}
    for size in (phone, {}):
        with browser.opened(tmp_path / "report.html", absent="report-text.js", **size) as page:
            said = page.inner_text("#scorecard")
            assert said.count("not answered") == 4
            assert all(reason in said and advice in reason for reason, advice in reasons.items())
            items = browser.view(page, "items")
            assert "The line" not in items.inner_text() and browser.overflow(page) <= 0
            page.locator("#scorecard").get_by_role("button", name=f"row {row} of").click()
            expect(items.locator(".detail")).to_contain_text(f"Row {row} of scores.csv")
            (link := page.locator("#verbatim tbody button").nth(2)).click()
            expect(items.locator(".detail")).to_contain_text(link.inner_text())


def test_too_many_documents_are_sampled_and_the_page_says_so(audited, tmp_path, monkeypatch):
    monkeypatch.setattr(exploring, "MOST_BYTES", 10_000)
    folder = audited[0]
    recency.audit(folder / "tuned", out=tmp_path, documents=folder / "log.jsonl", losses_only=True)
    page = (tmp_path / "report.html").read_text()
    rows = json.loads(page.split('application/json">')[1].split("</script>")[0])["rows"]
    assert 10 < len(rows) < 100 and f"These are {len(rows)} of 190" in page


def test_tokens_that_make_one_character_are_shaded_as_one(tokenizer):
    ids = tokenizer("a 🐟 b").input_ids
    nats = np.arange(1.0, len(ids))
    shaded = exploring.Tokens([Sample.of(ids)], [nats], "Loss", tokenizer).shaded(0)
    assert (
        shaded["text"] == "a 🐟 b"
        and sum(shaded["lengths"]) == 5
        and len(shaded["nats"]) < len(ids)
    )
    assert shaded["nats"][0] is None and sum(shaded["nats"][1:]) == 100 * nats.sum()


@pytest.mark.parametrize("dated", [False, True])
def test_a_curve_on_a_dark_phone_keeps_its_labels_as_text_and_gives_its_values(dated, tmp_path):
    x = [1.6e9, 1.7e9] if dated else [0, 1]
    rows = pd.DataFrame(
        {"series": HOSTILE, "x": x, "value": [1.5, 10.5], "ci_low": 1, "ci_high": 11}
    )
    ticks = () if dated else ["<b>古: #1b1b1b\x01", "</svg><img src=x>"]
    picture = curves_view(Curves("Loss", "When", "Loss", rows, ticks, dated))
    write_page(tmp_path / "page.html", "A page", [], (), [], Opening(picture=picture))
    phone = {"viewport": {"width": 390, "height": 700}, "color_scheme": "dark"}
    with browser.opened(tmp_path / "page.html", **phone) as page:
        curve = browser.view(page, "curves")
        assert {"10", *ticks} <= set(curve.locator("svg text").all_text_contents())
        point = curve.locator("use[style*='fill: light-dark(#0072b2']").last
        assert point.evaluate("point => getComputedStyle(point).fill") == "rgb(86, 180, 233)"
        point.hover(force=True)
        when = "2023-11-14" if dated else ticks[1]
        assert browser.tooltip(page) == f"{HOSTILE}\nWhen: {when}\nLoss: 10.5 [1, 11]"
        assert not page.locator("img, b").count() and browser.overflow(page) <= 0
        assert curve.locator(".chart").evaluate("e => e.scrollWidth <= e.clientWidth")


def test_the_legend_of_many_cohorts_covers_no_curve():
    names = [f"2021-{month:02}" for month in range(19)]
    table = pd.DataFrame({"cohort": names * 5, "score": np.random.default_rng(0).normal(size=95)})
    with style.styled():
        figure, (axes,) = style.panels()
        style.densities(axes, table, "Scores", names)
        figure.draw_without_rendering()
    legend, panel = axes.get_legend().get_window_extent(), axes.get_window_extent()
    assert not legend.overlaps(panel) and legend.x1 <= figure.bbox.x1 and legend.y0 >= 0
    assert panel.width > 3 * figure.dpi


def test_metrics_are_still_a_plain_dict_to_whatever_stores_them(audited):
    metrics = audited[3]
    assert metrics == json.loads((audited[0] / "out/metrics.json").read_text())
    assert yaml.safe_load(yaml.safe_dump(metrics)) == metrics
    assert type(pickle.loads(pickle.dumps(metrics))) is type(copy.deepcopy(metrics)) is dict
    assert "Training lowered the loss" in metrics._repr_html_()


def test_paths_are_cut_to_their_shortest_distinct_endings_and_other_labels_stay():
    short = {
        "/home/Ada L/merger/wiki/train.jsonl": "wiki/train.jsonl",
        "/home/Ada L/merger/mail/train.jsonl": "mail/train.jsonl",
        "data/secret plan/b.txt": "b.txt",
        r"C:\Users\me\c.txt": "c.txt",
        "~/runs/x/": "x",
        "s3://bucket/private/d": "d",
    }
    short |= {label: label for label in ("org/name", "N/A", "2024/01/31", "/", "1/2/3", "web")}
    assert short_labels(short) == list(short.values())


@pytest.mark.parametrize(
    ("longest", "before", "now", "ending"),
    [
        (0, 1, 0, "reproduces no token of any document."),
        (3, 2, 2, "is longer than under the baseline."),
        (9, 2, 8, "from 2 to 8, is in row 5 of scores.csv."),
    ],
)
def test_only_a_stretch_that_grew_is_said_to_have_grown(longest, before, now, ending):
    worst = {"row": 5, "baseline_verbatim": before, "verbatim": now}
    assert recited({"longest": longest, "longest_row": 1, "worst": worst}).endswith(ending)
