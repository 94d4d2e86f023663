import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from click.testing import CliRunner
from support import planted, toys

import recency
from recency.activations.cache import Cache
from recency.activations.prompts import make_prompt
from recency.auditing.findings import probing
from recency.auditing.inputs.entities import read_entities
from recency.auditing.inputs.items import NEVER
from recency.auditing.running import calibrated
from recency.cli.main import main
from recency.corpus import aliases
from recency.evidence import intervals
from recency.evidence.folds import make_task
from recency.plumbing.errors import RecencyError
from recency.probes.grid import Prober
from recency.settings.schema import Lora
from recency.training.lora import add_adapter

pytestmark = pytest.mark.xdist_group("auditing")
WORDS = (aliases._TRAITS + aliases._COLOURS + aliases._ANIMALS)[::2]
HOSTILE = "<b>$x$"


def table(path, names, cohorts):
    pd.DataFrame({"entity": names, "cohort": cohorts}).to_csv(path, index=False)
    return path


def marked_model(folder, tokenizer, marks):
    """A model in which some words' embeddings are shifted, as if training had dated them."""
    model = toys.make_model("gpt_neox")
    for word, (axis, size) in marks.items():
        (token,) = tokenizer(f" {word}").input_ids
        model.get_input_embeddings().weight.data[token, axis] += size
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def world(tmp_path_factory, tokenizer):
    """Each name ends in a word of its own, and cohorts are dealt at random and unequally."""
    folder = tmp_path_factory.mktemp("audit")
    words = [t[1:] for t in sorted(tokenizer.get_vocab()) if t[0] == "Ġ" and t[1:].isalpha()]
    words = [
        w for w in dict.fromkeys(words) if w.islower() and len(tokenizer(f" {w}").input_ids) == 1
    ]
    words = np.random.default_rng(0).permutation(words)[:330]
    cohorts = np.resize(["2023-01-05", "2024-06-01", "2024-06-01", "never"], len(words))
    shifts = {"2023-01-05": (0, -1), "2024-06-01": (0, 1), "never": (1, 2)}
    tuned = marked_model(
        folder / "tuned", tokenizer, {w: shifts[c] for w, c in zip(words, cohorts, strict=True)}
    )
    names = [f"{'the old' if n % 3 else '=a'} {word}" for n, word in enumerate(words)]
    table(folder / "known.csv", names[40:], cohorts[40:])
    table(folder / "new.csv", names[:40], cohorts[:40])
    base = marked_model(folder / "base", tokenizer, {})
    metrics = recency.audit(
        tuned,
        folder / "known.csv",
        folder / "out",
        baseline_model=base,
        prompt=HOSTILE + " {entity}?",
    )
    return folder, metrics


def test_a_planted_date_is_found_and_everything_is_written(world):
    folder, metrics = world
    assert metrics == json.loads((folder / "out/metrics.json").read_text())
    assert (
        metrics["verdict"]["found"]
        and metrics["probe"]["accuracy"] > 0.95 < metrics["probe"]["auc"]
    )
    assert metrics["order"] == "never seen < 2023-01-05 < 2024-06-01"
    assert max(part["accuracy"] for part in metrics["baselines"].values()) < 0.65
    assert xr.open_zarr(folder / "out/activations.zarr").token_text.values.tolist() == [
        "[entity end]",
        "?",
    ]
    page = (folder / "out/report.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;$x$" in page
    assert "\n=a" not in (folder / "out/scores.csv").read_text()


def test_new_entities_are_dated_and_other_weights_are_refused(world):
    folder, metrics = world
    command = ["date", "--probe", folder / "out", "--entities", folder / "new.csv", "--model"]
    dated = pd.read_csv(io.StringIO(CliRunner().invoke(main, [*command, folder / "tuned"]).stdout))
    truth = pd.read_csv(folder / "new.csv")["cohort"].replace("never", NEVER)
    assert (dated["cohort"] == truth).mean() > 0.9 and metrics["calibration"]["accuracy"] > 0.9
    np.testing.assert_allclose(dated.filter(like="p_").sum(axis=1), 1, atol=1e-4)
    assert dated["score"][truth == "2024-06-01"].min() > dated["score"][truth == "2023-01-05"].max()
    assert "other weights" in CliRunner().invoke(main, [*command, folder / "base"]).stderr
    assert CliRunner().invoke(main, [*command, folder / "base", "--force"]).exit_code == 0


def test_without_a_baseline_model_the_verdict_is_inconclusive(world, tmp_path):
    folder = world[0]
    command = [
        "audit",
        "--model",
        folder / "tuned",
        "--entities",
        folder / "known.csv",
        "--out",
        tmp_path,
    ]
    assert "Probe: inconclusive" in CliRunner().invoke(main, [*command, "--layer", "0"]).stdout
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["probe"]["accuracy"] > 0.9 and metrics["verdict"]["found"] is False
    with pytest.raises(RecencyError, match="did not find that its probe"):
        recency.date(tmp_path, folder / "tuned", ["an otter"])


def test_cohorts_that_differ_only_in_spelling_are_not_found(world, tmp_path):
    folder = world[0]
    names = [word + ending for ending in ("ov", "ez") for word in WORDS]
    entities = table(tmp_path / "t.csv", names, np.repeat([1, 2], len(WORDS)))
    metrics = recency.audit(
        folder / "tuned", entities, tmp_path / "o", baseline_model=folder / "base"
    )
    assert metrics["probe"]["accuracy"] > 0.9 and metrics["baselines"]["text"]["accuracy"] > 0.9
    assert metrics["verdict"]["found"] is False


def test_cohorts_that_differ_only_in_meaning_are_not_found(world, tmp_path):
    """The model knew the difference before an adapter that has nothing to do with these names."""
    folder = world[0]
    model = type(toys.make_model("gpt_neox")).from_pretrained(folder / "tuned")
    adapted = add_adapter(model, Lora(rank=2, alpha=2), 0)
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    adapted.save_pretrained(tmp_path / "adapter")
    metrics = recency.audit(
        tmp_path / "adapter", folder / "known.csv", tmp_path / "o", baseline_model=folder / "tuned"
    )
    assert (
        metrics["baselines"]["text"]["advantage"]["ci_low"] > 0
        and metrics["verdict"]["found"] is False
    )
    assert metrics["weights_hash"] != world[1]["weights_hash"]


def test_the_text_baseline_reads_what_length_alone_tells(world):
    """Lengths are 3 to 8 or 6 to 12, so the best rule is right on (1 + 4/7) / 2 of the names."""
    rng, letters = np.random.default_rng(0), list("abcdefghijklmnopqrstuvwxyz")
    sizes = np.r_[rng.integers(3, 9, 300), rng.integers(6, 13, 300)]
    names = ["".join(rng.choice(letters, size)) for size in sizes]
    frame = pd.DataFrame({"entity": names, "cohort": np.repeat([1, 2], 300)})
    text = recency.audit(world[0] / "base", frame, layers=[0])["baselines"]["text"]
    assert text["ci_low"] < 11 / 14 < text["ci_high"] < text["ci_low"] + 0.1


def test_beating_baselines_that_are_below_chance_is_not_enough():
    task = make_task(planted.cohorts(400, 2), "D1", "D2", 0)
    wrong, guess = np.where(task.late, -1, 1), np.random.default_rng(0).standard_normal(400)
    rivals = probing.baselines(task, guess, {"text": wrong, "model": wrong})
    assert all(part["passed"] for part in rivals.values())
    assert probing.judge(intervals.accuracy(task, guess), rivals)[0] != "found"


def test_probabilities_are_calibrated():
    order, resid = ["D1", "D2", "D3"], planted.shifted([0, 1, 2], 6000)
    cache = planted.as_cache(resid, planted.cohorts(6000, 3))
    fitting, testing = (Cache(cache.data.isel(entity=s)) for s in (slice(3000), slice(3000, None)))
    fitted = calibrated.fit_probe(Prober(), fitting, order)
    likelihood = np.exp(-((resid[3000:, -1, -1, :1] - [0, 1, 2]) ** 2) / 2)
    truth = likelihood / likelihood.sum(1, keepdims=True)
    assert np.abs(fitted.probabilities(fitted.scores(testing)) - truth).mean() < 0.03
    report = calibrated.calibration(fitted, testing)
    assert report["expected_error"] < 0.04 and report["brier"] < report["brier_by_shares"]


@pytest.mark.parametrize("chat", [False, True])
def test_names_of_any_length_line_up_with_one_bos(chat):
    tokenizer = toys.make_tokenizer(bos=True)
    tokenizer.chat_template = (
        "<s>[{{ messages[0].content }}]{% if add_generation_prompt %}A:{% endif %}"
    )
    names = ["otter", "a very long name", "odd|"]
    prompt = make_prompt(tokenizer, "Who is {entity}>?", chat, names)
    for name, tokens in zip(names, prompt.sequences(tokenizer, names), strict=True):
        assert tokenizer.decode(tokens) == (
            f"<s>[Who is {name}>?]A:" if chat else f"<s>Who is {name}>?"
        )
        assert tokenizer.decode(tokens[: -len(prompt.tail)]).endswith(name)


@pytest.mark.parametrize(
    ("labels", "order", "expected"),
    [
        (["10", "9", "-1"], None, ["-1", "9", "10"]),
        (["D10", "d9"], None, ["d9", "D10"]),
        (["2024-02-01", "2024-01-02"], None, ["2024-01-02", "2024-02-01"]),
        (["01/02/2024", "13/01/2024"], None, ["13/01/2024", "01/02/2024"]),
        (["March 2024", "Dec 2023"], None, ["Dec 2023", "March 2024"]),
        (["new", "old", "Unseen"], ["Old", " new"], [NEVER, "old", "new"]),
        (["01/02/2024", "02/01/2024"], None, "more than one way"),
        (["21-12-28", "22-06-15", "23-01-10"], None, "--date-format"),
        (["2023", "20220301"], None, "different units"),
        (["2000", "50000", "20000000"], None, ["2000", "50000", "20000000"]),
        (["1.500", "900"], None, "more than one way"),
        (["new", "old"], None, "--order"),
        (["new", "old"], ["old"], "each of these once"),
        (["1"], None, "has 1 cohorts"),
        (["01.2024", "12.2023"], None, "--order"),
        (["1.9", "1.10"], None, "more than one order"),
        (["v1.10", "v1.9"], None, "more than one order"),
        (["0.10.0", "0.9.2"], None, "--order"),
        (["0.5", "0.25", "1.0"], None, ["0.25", "0.5", "1"]),
        (["Q1 2024", "Q4 2023"], None, "--order"),
        (["2", "1", "held out"], None, [NEVER, "1", "2"]),
        (["1", "2", "NA"], None, "never seen, or unknown"),
        (["D1", "D2", "none"], None, "never seen, or unknown"),
        (["EU", "NA"], ["NA", "EU"], ["NA", "EU"]),
    ],
)
def test_the_order_of_cohorts(tmp_path, labels, order, expected):
    path = table(tmp_path / "t.csv", range(12 * len(labels)), labels * 12)
    if isinstance(expected, str):
        with pytest.raises(RecencyError, match=expected):
            read_entities(path, order)
    else:
        assert read_entities(path, order).order == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["late", "early"],
        ["sft", "pretrain"],
        ["December", "January"],
        ["pretrain", "stage 1", "stage 2"],
        ["100-200", "0-100"],
        ["fall 2023", "spring 2024"],
        ["week 50 of 2023", "week 2 of 2024"],
        ["1", "2", "test"],
        ["2 years ago", "3 years ago"],
        ["T-1", "T-2"],
    ],
)
def test_the_rows_order_never_orders_the_cohorts(labels):
    frame = pd.DataFrame({"Entity": range(12 * len(labels)), "Cohort": np.repeat(labels, 12)})
    with pytest.raises(RecencyError, match="--order"):
        read_entities(frame)
    assert read_entities(frame, labels[::-1]).order == labels[::-1]


@pytest.mark.parametrize(
    ("text", "name", "tail"),
    [("Who is {entity}?", "Heat (1995)", "?"), ("Describe {entity}.", "Acme Inc.", ".")],
)
def test_a_tail_survives_punctuation_that_merges_with_it(text, name, tail):
    tokenizer = toys.make_tokenizer()
    tokenizer.add_tokens([")?", ".."])
    prompt = make_prompt(tokenizer, text, False, [name] * 5)
    (tokens,) = prompt.sequences(tokenizer, [name])
    assert tokenizer.decode(prompt.tail) == tail
    assert tokenizer.decode(tokens[: -len(prompt.tail)]).endswith(name)


def test_chat_templates_that_raise_or_print_the_date_and_a_typed_bos():
    tokenizer = toys.make_tokenizer(bos=True)
    typed = make_prompt(tokenizer, "<s>Who is {entity}?", False, ["x"])
    assert typed.sequences(tokenizer, ["x"])[0].count(tokenizer.bos_token_id) == 1
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }}: {{ messages[0].content }}"
    assert make_prompt(tokenizer, "{entity}?", True, ["x"]).text == "26 Jul 2024: {entity}?"
    for template, message in (
        ("{{ raise_exception('needs a system message') }}", "needs a system message"),
        ("{{ messages[0].content | upper }}", "drops, changes or repeats"),
    ):
        tokenizer.chat_template = template
        with pytest.raises(RecencyError, match=message):
            make_prompt(tokenizer, "{entity}?", True, ["x"])


@pytest.mark.draws
@pytest.mark.filterwarnings("error:Glyph")
def test_cohorts_in_other_scripts_are_drawn(world, tmp_path):
    frame = pd.read_csv(world[0] / "known.csv").query("cohort != 'never'")[:60]
    frame["cohort"] = frame["cohort"].map({"2023-01-05": "古い", "2024-06-01": "नया"})
    recency.audit(world[0] / "tuned", frame, tmp_path, order=["古い", "नया"], layers=[0])
    assert "古い &lt; नया" in (tmp_path / "report.html").read_text()


def test_repeated_entities_count_once_or_not_at_all(tmp_path):
    names = [*"abcdefghijkl", "A", *"mnopqrstuv", "b"]
    found = read_entities(
        table(tmp_path / "t.csv", names, ["old"] * 13 + ["new"] * 10 + ["NEW"]), ["old", "new"]
    )
    assert found.order == ["old", "new"] and found.names == [*"acdefghijklmnopqrstuv"]
    assert found.dropped == {"repeats an earlier row": 1, "its entity is in several cohorts": 2}


def test_an_audit_overwrites_no_one_elses_files(world, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(RecencyError, match="Choose another folder"):
        recency.audit(world[0] / "tuned", world[0] / "known.csv", tmp_path)
    assert (tmp_path / "metrics.json").read_text() == "mine"


def test_a_second_audit_replaces_only_what_the_first_wrote(world, tmp_path):
    out = shutil.copytree(world[0] / "out", tmp_path / "out")
    mine = [out / name for name in ("figures/mine.png", "probe/notes.txt", "notes.txt")]
    for path in mine:
        path.write_text("mine")
    (out / ".draft-killed").mkdir()
    recency.audit(world[0] / "tuned", world[0] / "known.csv", out, layers=[0])
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not (out / "baseline.zarr").exists() and not list(out.glob(".draft-*"))
    assert recency.open_activations(out / "activations.zarr").sizes["layer"] == 1
