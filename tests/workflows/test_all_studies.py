import html
import re
import shutil
from base64 import b64decode

import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from matplotlib.figure import Figure
from support import browser
from support.projects import ROOT

from recency.cli.main import main
from recency.evidence.verdicts import look_up
from recency.pipeline.recipe.catalogue import load_study, study_modules
from recency.pipeline.tasks.reference import reference_figures, strongest_shipped
from recency.report.library import vega

STUDIES = list(study_modules())
DRAW = Figure.savefig


def draw_small(figure, path, **options):
    if path.suffix == ".png":
        DRAW(figure, path, **{**options, "dpi": 30})


def scalars(value):
    return (
        all(map(scalars, value.values()))
        if isinstance(value, dict)
        else not isinstance(value, list)
    )


def test_every_study_and_the_report(project, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", draw_small)
    ran = project.make(*STUDIES)
    project.run("recency report")
    trained = [stage for stage in ran if stage.startswith("train")]
    assert len(trained) == len(set(trained)) and "train d1" not in trained

    page = (project.folder / "report.html").read_text()
    assert 'id="folded"' not in page and "<|" not in page.replace(vega(), "")
    for name in STUDIES:
        metrics = project.json(f"metrics/{name}.json")
        assert scalars(metrics)
        figures = project.folder / "figures" / name
        assert {p.read_bytes()[:4] for p in figures.glob("*.png")} == {b"\x89PNG"}
        for claim in (c for c in load_study(name).claims if c.concerns([metrics])):
            holder, _, key = claim.path.rpartition(".")
            found = look_up(metrics, holder) if holder else metrics
            assert found is None or key in found  # None: too few rows at toy size
            assert claim.text in html.unescape(page)

    shutil.copy(project.folder / "report.html", everything := project.folder / "everything.html")
    epochs = xr.open_zarr(project.folder / "activations/d1_d2_washed__epochs.zarr")
    final = xr.open_zarr(project.folder / "activations/d1_d2.zarr")
    before = final.resid.sel(layer=epochs.layer, token=epochs.token)
    assert abs(epochs.resid.sel(epoch=0) - before).max() < 0.01
    assert abs(epochs.resid.sel(epoch=2) - before).max() > 0.1

    traced = xr.open_zarr(project.folder / "activations/d1_d2_traced__epochs.zarr")
    assert list(traced.epoch) == [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2]  # four steps an epoch
    weights = [
        project.json(f"models/d1_d2{end}/recency.json")["weights"] for end in ("", "_traced")
    ]
    assert weights[0] == weights[1] and abs(traced.resid.sel(epoch=2) - before).max() < 0.01
    assert project.json("metrics/mechanism.json")["split"]["missing"] < 0.01

    project.set({"probe.C": 3})
    project.run("recency report")
    page = (project.folder / "report.html").read_text()
    assert "Yours: " not in page and page.count("comes from another recipe") == len(STUDIES)
    shipped = [png for name in STUDIES for png in reference_figures(strongest_shipped(name), name)]
    pictures = re.findall('base64,(.*?)">', page)
    assert sorted(map(b64decode, pictures)) == sorted(png.read_bytes() for png in shipped) != []
    assert 'id="folded" open' in page

    table = pd.read_csv(project.folder / "results/six_cohorts/layer_centroids.csv")
    with browser.opened(everything) as page:
        for name in ("washout", "dose"):
            browser.view(page, "grid", f"#{name}"), browser.view(page, "items", f"#{name}")
        centroids = browser.view(page, "centroids")
        centroids.locator("input").press("Home")
        first = table[table["layer"] == table["layer"].min()]
        points = centroids.locator('[data-part^="layer"] use:visible')
        for row, point in zip(first.itertuples(), points.all(), strict=True):
            wanted, box = browser.place(centroids, row.x, row.y), point.bounding_box()
            middle = [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
            assert middle == pytest.approx(wanted, abs=1)
        assert ", ".join(first.sort_values("x")["cohort"]) in centroids.inner_text()


def test_a_users_study_with_its_own_design_and_measurement(project):
    study = project.folder / "src/studies/blur.py"
    study.parent.mkdir(exist_ok=True)
    study.write_text((ROOT / "examples/own_measurement.py").read_text())
    ran = project.ran("recency build blur")
    assert [stage for stage in ran if stage.startswith("train")] == ["train replayed"]
    metrics = project.json("metrics/blur.json")
    assert metrics["exposures"] == {"D1": 2 * 4 + 4, "D2": 3 * 4} and metrics["cost"]["value"] != 0
    assert len(project.run("dvc status").splitlines()) <= 5
    assert project.ran() == ["recipe"]  # plain repro still means core alone

    study.write_text(study.read_text().replace("return states\n", "return states[0]\n"))
    said = project.run("recency build blur", ok=False)
    assert "src/studies/blur.py, line" in said and "A hook returned the shape" in said


@pytest.mark.parametrize("cannot", [{}, {"origin": "needs data.entities"}])
def test_build_with_no_name_builds_every_study_that_can_run(cannot, project, monkeypatch):
    asked = []
    project.set({"data.entities": 72 if cannot else 480})
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(
        "recency.pipeline.tasks.build.dvc", lambda *_, also=(): asked.append(list(also))
    )
    done = CliRunner().invoke(main, ["build"])
    assert done.exit_code == 0 and asked[0] == [name for name in STUDIES if name not in cannot]
    assert all(f"Leaving out {n}. The study {n} {why}" in done.output for n, why in cannot.items())
