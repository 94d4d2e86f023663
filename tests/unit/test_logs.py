"""Logs of documents: as users save them."""

import json
from functools import partial

import datasets
import numpy as np
import pandas as pd
import pytest
from support import logs, toys

import recency
from recency.auditing.inputs.covariates import as_covariates
from recency.auditing.inputs.logs import Columns, Log
from recency.auditing.inputs.mentions import Finder, date_by_mentions, log_columns
from recency.auditing.inputs.timeline import Timeline
from recency.corpus.copies import words
from recency.recording.samples import decode
from recency.tables.rows import zstd
from recency.tables.writing import write_csv

TEXTS = [f'Ship {n} said "hi" , then\n\tleft; =é' for n in range(60)]
LOG = pd.DataFrame({"text": TEXTS, "step": range(60)})


@pytest.fixture
def read(tokenizer):
    def run(source, columns=None, **options):
        return logs.read(source, tokenizer, columns, **options)[0]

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
    assert read(again, until=100).times.max() == 59


def test_long_documents_are_cut_and_empty_ones_counted(tokenizer):
    log = LOG.assign(text=LOG["text"] + " and so on" * 50_000)
    log.loc[0, "text"], log.loc[1, "step"] = " ", None
    items, counts = logs.read(log, tokenizer, max_tokens=30)
    assert {len(tokens) for tokens in tokenizer(items.names).input_ids} == {30}
    assert counts["cut"] == 58 and items.dropped == {"no text": 1, "no step": 1}


DAYS = pd.date_range("2023-11-01", periods=60, freq="2D")


@pytest.mark.parametrize(
    ("dates", "form"),
    [
        (DAYS, None),
        (DAYS.strftime("%d/%m/%Y"), None),
        (DAYS.strftime("%m/%d/%Y"), None),
        (DAYS.strftime("%d.%m.%Y"), None),
        (DAYS.strftime("%B %d, %Y"), None),
        (DAYS.strftime("%a %b %d 08:30:00 UTC %Y"), None),
        (DAYS.tz_localize("UTC").tz_convert("America/Lima"), None),
        (DAYS.strftime("%d/%m/%y"), "%d/%m/%y"),
        (DAYS.strftime("%Y%m%d"), "%Y%m%d"),
        (DAYS.as_unit("s").asi8, "%s"),
    ],
)
def test_dates_as_people_write_them(dates, form, read):
    log = pd.DataFrame({"body": TEXTS, "when": dates})
    items = read(log, Columns("body", date="when", date_format=form), bins="quarter")
    assert sorted(times(items), key=times(items).get) == TEXTS and items.clock.kind == "dates"
    assert items.order == ["2023-Q4", "2024-Q1"] and (items.cohorts == "2023-Q4").sum() == 31


@pytest.mark.parametrize(
    "label",
    ["31/01/24", "Dec-23", "12.2023", "2024-01-15 12:00 GMT+9", "15 Jan 2024 12:00 EST", "Q4 2023"],
)
def test_a_date_that_needs_a_guess_is_refused_in_any_year(label):
    with pytest.raises(ValueError, match="."):
        Timeline(lambda: [label], None).read(label)


def test_rates_with_decimal_commas_and_a_users_own_stages(read):
    log = LOG.assign(lr=[f"{n},5E-05" for n in range(60)], stage=np.repeat(["b", "a"], 30))
    items = read(log)
    np.testing.assert_allclose(items.rates, (items.times + 0.5) * 1e-5)
    assert [stage[:3] for stage in items.stages] == [("b", 0, 29), ("a", 30, 59)]
    assert read(log.assign(stage=["b", "B"] * 15 + ["a", "A"] * 15)).stages == items.stages
    mixed = read(log.assign(stage=["b", "a"] * 30))
    assert len(mixed.stages) == 1 and "stage was not used" in mixed.clock.source


def test_near_copies_of_any_trained_row_are_not_held_out(read):
    rng, template = np.random.default_rng(0), "You are a helpful assistant, and brief. " * 3
    texts = [template + " ".join(map(str, rng.integers(1000, size=20))) for _ in range(150)]
    copies = [text + "." for text in texts[:10]] + [text.upper() + " 5 5" for text in texts[10:20]]
    log = pd.DataFrame({"text": texts[:100], "step": range(100)})
    items = read(
        log, sample=80, max_tokens=500, held_out=pd.DataFrame({"text": copies + texts[100:]})
    )
    assert sorted(items.held_out.names) == sorted(texts[100:]) and sum(items.dropped.values()) == 20


def test_short_years_need_a_format(read):
    days = pd.date_range("2021-12-01", periods=60, freq="9D")
    log = pd.DataFrame({"text": TEXTS, "date": days.strftime("%y-%m-%d"), "step": 1})
    with pytest.raises(recency.RecencyError, match="--date-format"):
        read(log, Columns(date="date"))
    dated = times(read(log, Columns(date_format="%y-%m-%d")))
    assert [dated[text] for text in TEXTS] == days.as_unit("s").asi8.tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["950", "1,200", "12,500"], "thousands or decimals"),
        (["950", "1,200", "1,200,000"], [950, 1200, 1_200_000]),
        (["9.5", "1,200.5"], [9.5, 1200.5]),
        (["950", "1,2", "0,125"], [950, 1.2, 0.125]),
        (["1", "-", "2.5", ""], [1, np.nan, 2.5, np.nan]),
        ([*map(str, range(20)), "12 k"], "and also '12 k'"),
        (["700,5", *(f"1.{n},5" for n in range(100, 120))], "and also '1.100,5'"),
        (["", "-"], ["", "-"]),
        (["1", "2", "Other"], ["1", "2", "Other"]),
    ],
)
def test_covariates(cells, expected):
    if isinstance(expected, str):
        with pytest.raises(recency.RecencyError, match=expected):
            as_covariates(["size"], [[cell] for cell in cells])
    else:
        np.testing.assert_equal(
            as_covariates(["size"], [[c] for c in cells])["size"].tolist(), expected
        )


def test_indented_text_keeps_its_spaces_and_long_steps_their_digits(read, tmp_path):
    log = pd.DataFrame(
        {"step": np.arange(60.0) + 20240105, "text": [f"    x = {n}" for n in range(60)]}
    )
    write_csv(log, tmp_path / "a.csv", exact=["step"])
    assert times(read(tmp_path / "a.csv")) == dict(zip(log["text"], log["step"], strict=True))


NESTED = [{"text": text, "meta": {"at": {"step": n}, "more": 1}} for n, text in enumerate(TEXTS)]


@pytest.mark.parametrize(
    "kind", "array frame dataset stream saved arrow feather folder pattern zstd".split()
)
def test_containers_and_nested_columns(kind, read, tmp_path):
    data, frame = datasets.Dataset.from_list(NESTED), pd.DataFrame(NESTED)
    source = {"frame": frame, "dataset": data.with_format("numpy")}.get(kind, tmp_path)
    if kind == "array":
        (source := tmp_path / "a.json").write_text(json.dumps(NESTED, indent=1))
    elif kind == "stream":
        source = data.to_iterable_dataset()
    elif kind in ("saved", "arrow"):
        data.save_to_disk(tmp_path, num_shards=2)
        source = tmp_path / "*.arrow" if kind == "arrow" else tmp_path
    elif kind == "feather":
        frame.to_feather(source := tmp_path / "a.arrow")
    elif kind in ("folder", "pattern"):
        frame[:25].to_parquet(tmp_path / "train-9.parquet")
        frame[25:][["meta", "text"]].to_parquet(tmp_path / "train-10.parquet")
        (tmp_path / "README.md").touch()
    elif kind == "zstd":
        options = {zstd.CompressionParameter.window_log: 28}
        with zstd.open(source := tmp_path / "a.jsonl.zst", "wt", options=options) as file:
            file.write(frame.to_json(orient="records", lines=True))
    if kind == "pattern":
        frame[:5].to_parquet(tmp_path / "test-0.parquet")
        with pytest.raises(recency.RecencyError, match="unlike tables"):
            read(tmp_path)
        with pytest.raises(recency.RecencyError, match="splits train"):
            read(datasets.DatasetDict(train=data))
        source = tmp_path / "train-*"
    assert times(read(source, Columns(step="meta.at.step"))) == dict(
        zip(TEXTS, range(60), strict=True)
    )


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_conversations_and_token_ids(suffix, tmp_path):
    tokenizer = toys.make_tokenizer()
    tokenizer.chat_template = (
        "<s>{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}[assistant]{% endif %}"
    )

    def scored(cells):
        log = pd.DataFrame([{"step": n, **cells(n)} for n in range(30)])
        as_json = log.map(lambda cell: json.dumps(cell) if isinstance(cell, list) else cell)
        writers = {
            "jsonl": partial(log.to_json, orient="records", lines=True),
            "csv": as_json.to_csv,
        }
        writers.get(suffix, log.to_parquet)(tmp_path / f"a.{suffix}")
        items = logs.read(tmp_path / f"a.{suffix}", tokenizer)[0]
        sample = items.samples[items.times.argmin()]
        return decode(tokenizer, sample.ids[sample.labelled])

    ask, answer = (
        [{"role": "user", "content": "Who?"}],
        lambda n: [{"role": "assistant", "content": f"Ship {n}"}],
    )
    ids = [tokenizer(f"Q: Ship {n}").input_ids for n in range(30)]
    assert scored(lambda n: {"messages": ask + answer(n)}) == "[user]Who?[assistant]Ship 0"
    assert scored(lambda n: {"prompt": ask, "completion": answer(n)}) == "Ship 0"
    assert scored(lambda n: {"prompt": "[1]:", "completion": f" Ship {n}"}) == " Ship 0</s>"
    assert scored(lambda n: {"input_ids": ids[n]}) == ": Ship 0"
    assert scored(lambda n: {"input_ids": ids[n], "labels": [-100, -100, *ids[n][2:]]}) == " Ship 0"
    with pytest.raises(recency.RecencyError, match="line [12]: cannot read messages"):
        scored(lambda n: {"messages": [{"who": "human", "said": str(n)}]})


def test_bins(read):
    dated = pd.DataFrame({"text": TEXTS, "date": DAYS})
    assert read(dated, bins="year").order == ["2023", "2024"]
    assert read(dated[8:], bins="month").order == ["2023-11 to 2023-12", "2024-01", "2024-02"]
    assert read(LOG, bins=4).order == ["0 to 14", "15 to 29", "30 to 44", "45 to 59"]
    assert read(LOG.assign(step=LOG["step"] // 30 * 10 + 2)).order == ["2", "12"]


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG, {"columns": Columns(step="when")}, "no column when. It has text, step"),
        (
            LOG.assign(my_source=1),
            {"columns": Columns(covariates=["source"])},
            "has no column source. It has text, step, my_source",
        ),
        (LOG.assign(step=[900, "1,500"] * 30), {}, "thousands or as decimals"),
        (LOG.assign(lr="fast"), {}, "line 1: 'fast' in the column lr is not a number"),
        (LOG.assign(lr=np.inf), {}, "line 1: 'inf' in the column lr is not a number"),
        (pd.concat([LOG, LOG]), {}, "line 61: the steps go back from 59 to 0"),
        (LOG.assign(step=[*range(59), sum(range(59))]), {}, "line 60: .* row of totals"),
        (LOG.assign(step=["01/02/2024", "02/01/2024"] * 30), {}, "more than one way"),
        (LOG.assign(step=[*range(59), "soon"]), {}, "line 60: the step 'soon'"),
        (LOG[["text"]].assign(date=[1_700_000_000, 1_600_000_000_000] * 30), {}, "different units"),
        (LOG, {"bins": "year"}, "numbers, which have no year"),
        (LOG.assign(text=[[{"role": "user"}]] * 60), {}, "a list or an object"),
    ],
)
def test_a_log_that_cannot_be_read_says_why(read, log, options, message):
    with pytest.raises(recency.RecencyError, match=message):
        read(log, **options)


@pytest.mark.parametrize("steps", [[0] * 58 + [1, 1], [1] * 12 + [12] * 48, [*range(59), 10**6]])
def test_a_late_step_is_not_taken_for_a_row_of_totals(read, steps):
    assert read(LOG.assign(step=steps), bins=None).times.max() == steps[-1]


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
    table, covariates = (
        pd.DataFrame({"entity": names, "size": range(75)}),
        ["source", "size", "mentions"],
    )
    columns = log_columns(table, Columns(covariates=covariates))
    items, _ = date_by_mentions(table, Log(log, columns, as_text=True), covariates, 2)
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
