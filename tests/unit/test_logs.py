"""Logs of documents: as users save them."""

import numpy as np
import pandas as pd
import pytest

import recency
from recency.auditing.inputs.documents import read_documents
from recency.auditing.inputs.items import Steps
from recency.auditing.inputs.logs import Columns
from recency.auditing.inputs.mentions import Finder, date_by_mentions, words

TEXTS = [f'Ship {n} said "hi" , then\n\tleft; =é' for n in range(60)]
LOG = pd.DataFrame({"text": TEXTS, "step": range(60)})


@pytest.fixture
def read(tokenizer):
    def run(source, columns=Columns(), **options):  # noqa: B008
        return read_documents(source, columns, tokenizer, **options)[0]

    return run


def times(items):
    return dict(zip(items.names, items.times, strict=True))


@pytest.mark.parametrize(
    "name",
    "a.jsonl a.JSONL.gz a.jsonl.zst a.jsonl.bz2 a.csv a.csv.xz a.csv.zip a.tsv a.parquet "
    "a.parquet.gz a.xlsx".split(),
)
def test_every_format_gives_the_same_documents(name, read, tmp_path):
    import fsspec

    frame = LOG.rename(columns={"text": " Text"}).assign(ids=0)
    with fsspec.open(tmp_path / name, "wb", compression="infer") as file:
        kind = name.split(".")[1].lower()
        if kind in ("csv", "tsv"):
            file.write(frame.to_csv(sep="\t" if kind == "tsv" else ";").encode())
        elif kind == "xlsx":
            frame.to_excel(file)
        else:
            lines = frame.to_json(orient="records", lines=True).encode()
            file.write(frame.to_parquet() if kind == "parquet" else lines)
    assert times(read(tmp_path / name)) == dict(zip(TEXTS, range(60), strict=True))


def test_a_sample_is_seeded_and_has_each_documents_last_exposure_whatever_the_rows_order(read):
    again = pd.concat([LOG, LOG[::2].assign(step=lambda f: 200 - f["step"], source="web")])
    whole = read(again, Columns(covariates=["source"]))
    assert times(whole) == {text: n if n % 2 else 200 - n for n, text in enumerate(TEXTS)}
    np.testing.assert_array_equal(whole.covariates["exposures"], 1 + (whole.times > 60))
    np.testing.assert_array_equal(whole.covariates["source"] == "web", whole.times > 60)
    some = times(read(again, sample=30))
    assert len(some) == 30 and some.items() <= times(whole).items()
    assert some == times(read(again.sample(frac=1, random_state=0), sample=30))
    assert some != times(read(again, sample=30, seed=1))
    assert read(again, last_step=Steps(100, 200)).times.max() == 59


def test_long_documents_are_cut_and_empty_ones_counted(tokenizer):
    log = LOG.assign(text=LOG["text"] + " and so on" * 50_000)
    log.loc[0, "text"], log.loc[1, "step"] = " ", None
    items, counts = read_documents(log, Columns(), tokenizer, max_tokens=30)
    assert {len(tokens) for tokens in tokenizer(items.names).input_ids} == {30}
    assert counts["cut"] == 58 and items.dropped == {"no text": 1, "no step": 1}


DAYS = pd.date_range("2023-11-01", periods=60, freq="2D")


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS.strftime("%d/%m/%Y"),
        DAYS.strftime("%m/%d/%y"),
        DAYS.strftime("%B %d, %Y"),
        DAYS.strftime("%Y%m%d"),
        DAYS.tz_localize("UTC").tz_convert("America/Lima"),
        (DAYS - pd.Timestamp("1899-12-30")).days,
        DAYS.as_unit("s").asi8,
        DAYS.as_unit("ms").asi8,
    ],
)
def test_dates_as_people_write_them(dates, read):
    log = pd.DataFrame({"body": TEXTS, "when": dates})
    items = read(log, Columns("body", date="when"), bins="quarter")
    assert sorted(times(items), key=times(items).get) == TEXTS
    assert items.order == ["2023-Q4", "2024-Q1"] and (items.cohorts == "2023-Q4").sum() == 31


def test_bins(read):
    dated = pd.DataFrame({"text": TEXTS, "date": DAYS})
    assert read(dated, bins="year").order == ["2023", "2024"]
    assert read(dated[8:], bins="month").order == ["2023-11 to 2023-12", "2024-01", "2024-02"]
    assert read(LOG, bins=4).order == ["0 to 14", "15 to 29", "30 to 44", "45 to 59"]
    assert read(LOG.assign(step=LOG["step"] // 30 * 10 + 2)).order == ["2", "12"]


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG.rename(columns={"step": "when"}), {}, "--date-column"),
        (LOG.assign(step=["01/02/2024", "02/01/2024"] * 30), {}, "more than one way"),
        (LOG.assign(step=[*range(59), "soon"]), {}, "line 60: the step 'soon'"),
        (LOG.assign(step=7), {}, "has 1 cohorts"),
        (LOG, {"bins": "year"}, "Steps have no year"),
        (LOG.assign(text=[[{"role": "user"}]] * 60), {}, "a list or an object"),
    ],
)
def test_a_log_that_cannot_be_read_says_why(read, log, options, message):
    with pytest.raises(recency.RecencyError, match=message):
        read(log, **options)


def test_mentions_are_whole_words():
    names = ["Ann", "Acme Inc.", "C++", "New York", "York", "東京", "O'Neil"]
    text = "Anna's  ANN, acme inc. and Acme Income; C++ in New\nYork, Yorkshire,"
    text += " 東京都 O\u2019Neil ann"
    found = [names[number] for number in Finder(map(words, names)).find(text)]
    assert found == ["Ann", "Acme Inc.", "C++", "New York", "York", "東京", "O'Neil", "Ann"]


def test_an_entity_is_dated_by_its_last_mention():
    log = pd.concat(
        [pd.DataFrame({"text": ["ship 3, ship 3 and Ship 4"], "step": 99, "source": "web"}), LOG]
    )
    names = [f"Ship {n}" for n in range(75)]
    items, _ = date_by_mentions(
        pd.DataFrame({"entity": names, "size": range(75)}),
        log,
        Columns(covariates=["source", "size", "mentions"]),
        2,
    )
    found = pd.DataFrame(
        {"time": items.times, "group": items.groups, **items.covariates}, items.names
    )
    assert found.loc[["Ship 3", "Ship 4", "Ship 30"], ["time", "mentions"]].values.tolist() == [
        [99, 3],
        [99, 2],
        [30, 1],
    ]
    assert found["group"]["Ship 3"] == found["group"]["Ship 4"] != found["group"]["Ship 5"]
    assert sorted(found.index[found["source"] == "web"]) == ["Ship 3", "Ship 4"]
    assert found["size"]["Ship 30"] == 30
    assert items.order[0] == "never seen" and found["time"].isna().sum() == 15
