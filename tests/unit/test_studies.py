"""The studies' numbers and verdicts on planted arrays. test_claims.py covers each claim alone."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support import worlds
from support.planted import as_cache, cohorts, moved, noise, null, planted

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.folds import Task
from recency.evidence.results import plain
from recency.evidence.verdicts import (
    FAILED,
    FOUND,
    INCONCLUSIVE,
    NOT_APPLICABLE,
    NOT_FOUND,
    PASSED,
)
from recency.figures.style import cohort_colours
from recency.pipeline.recipe.catalogue import load_study
from recency.plumbing.errors import RecencyError
from recency.probes import confounds
from recency.probes.grid import Prober
from recency.report.summary import answer, opening, summarise
from recency.studies import balancing, history, origin, statistics, three_cohorts

PROBER = Prober()
OWN_TOKENS = worlds.readers(tokens=np.arange(1200)[:, None])


def run(name, /, **inputs):
    """The metrics as they are published, and the verdict on each claim."""
    study = history.declare("mine", "twin") if name == "history" else load_study(name)
    metrics = plain(study.analyse(PROBER, **inputs).metrics)
    return metrics, [claim.verdict(metrics) for claim in study.claims if claim.concerns([metrics])]


def test_core():
    metrics, verdicts = run("core", **worlds.core(reset=null(seed=3)))
    assert metrics["found"] and verdicts == [
        FOUND,
        *[PASSED] * 3,
        *[FOUND] * 6,
        FOUND,
        NOT_FOUND,
    ]
    metrics, verdicts = run("core", **worlds.core(trained=null(seed=0)))
    assert not metrics["found"] and verdicts[0] == NOT_FOUND and metrics["explanation"] == "none"


def test_core_finds_nothing_when_a_control_fails():
    metrics, verdicts = run("core", **worlds.core(base=planted([0, 1])))
    assert not metrics["found"] and not metrics["controls"]["untrained"]["passed"]
    assert verdicts[0] == INCONCLUSIVE and verdicts[3] == FAILED


def test_a_control_does_not_pass_by_being_noisy():
    """The control has half of the probe's signal, and too few entities to show it."""
    small = {"mixed": planted([0, 0.4], 160, 1), "base": null(count=160), "reset": null(count=160)}
    world = {"trained": planted([0, 0.9], 160), **small, "readers": worlds.readers(160)}
    metrics, verdicts = run("core", **world)
    mixed = metrics["controls"]["mixed"]
    assert metrics["probe"]["ci_low"] > 0.5 > mixed["ci_low"]
    assert not (mixed["passed"] or mixed["at_chance"] or metrics["found"])
    assert verdicts[:2] == [INCONCLUSIVE] * 2


@pytest.mark.parametrize(
    ("changes", "explanation"),
    [
        ({}, "entities"),
        ({"readers": OWN_TOKENS, "reset": null(seed=3)}, "tokens"),
        ({"readers": OWN_TOKENS}, "undecided"),  # the signal outlives the embeddings
        ({"readers": OWN_TOKENS, "reset": planted([0, 2])}, "undecided"),  # they never changed
        ({"only_confidence": True}, "confidence"),
        ({"readers": worlds.readers(loss=30)}, "undecided"),  # no two entities can be matched
    ],
)
def test_the_opening_sentence_names_the_explanation(changes, explanation):
    metrics = run("core", **worlds.core(**changes))[0]
    assert metrics["explanation"] == explanation
    assert explanation in load_study("core").headline(metrics).partition(":")[0]


def test_resetting_weights_that_never_changed_is_not_applicable():
    assert run("core", **worlds.core(reset=planted([0, 2])))[1][-1] == NOT_APPLICABLE
    world = worlds.origin()
    world["resets"].data.resid[:, 1] = world["resets"].data.resid[:, 0]
    assert run("origin", **world)[1][:3] == [NOT_APPLICABLE, FOUND, FOUND]


def test_six_cohorts():
    metrics, verdicts = run("six_cohorts", **worlds.six_cohorts())
    assert set(verdicts) == {FOUND} and len(metrics["pairwise"]) == 15
    assert metrics["logistic"]["order"] == "D1 < D2 < D3 < D4 < D5 < D6"
    assert metrics["logistic"]["middle_rank_correlation"]["p_value"] == pytest.approx(1 / 24, 1e-3)
    assert metrics["centroid_variance"]["first"] > 0.9
    assert FOUND not in run("six_cohorts", **worlds.six_cohorts([0] * 6))[1]


def test_six_cohorts_out_of_order_and_a_prompt_without_the_signal():
    metrics, verdicts = run("six_cohorts", **worlds.six_cohorts(worlds.BACKWARDS, who=null(6)))
    assert metrics["logistic"]["middle_rank_correlation"]["value"] == -1
    assert metrics["logistic"]["rank_correlation"]["ci_low"] > 0  # from the two ends alone
    assert verdicts[0] == FOUND and verdicts[1:6] == [NOT_FOUND] * 2 + [FOUND] + [NOT_FOUND] * 2
    assert verdicts[7] != FOUND and verdicts[8:13] == verdicts[1:6]


def test_noise_makes_the_probe_of_the_ends_the_most_typical_but_gives_it_no_cosine():
    from recency.studies import six_cohorts

    found, typical = 0, []
    for seed in range(30):
        cache = as_cache(noise(600, seed, hidden=64), cohorts(600, 6))
        directions = six_cohorts._pairs(PROBER, cache.column(cache.cells[-1]), cache)[1]
        found += six_cohorts._disjoint_cosine(directions)["ci_low"] > 0
        whole = np.stack([fits[-1] for fits in directions.values()])
        typical.append(list(directions)[(whole @ whole.T).sum(1).argmax()])
    assert found <= 2 and typical.count("D1-D6") >= 20


def test_the_excess_cosine_is_that_of_table_3():
    cosines = run("statistics", **worlds.statistics(shift=4))[0]["cosines"]
    wanted = (cosines["within_d1"] + cosines["within_d2"]) / 2 - cosines["between"]
    assert cosines["excess"]["value"] == pytest.approx(wanted, abs=2e-4) and wanted > 0.02


def test_controls_beside_a_probe_at_chance_are_not_said_to_have_failed():
    metrics = {**run("core", **worlds.core(trained=null(seed=4)))[0], "stamp": {"model": "m"}}
    summary = summarise("core", load_study("core"), metrics)
    assert "Controls: 0 of 3 passed. To pass, one must be" in summary and "failed" not in summary


def test_a_study_shows_its_leading_claims_and_names_a_control_that_fails():
    study = load_study("core")
    metrics = {**run("core", **worlds.core(base=planted([0, 1])))[0], "stamp": {"model": "m"}}
    _, *claims, controls, _ = summarise("core", study, metrics).splitlines()
    assert [line.split()[0] for line in claims] == [INCONCLUSIVE] * 3
    assert "2 of 3 passed. Control: the model before fine-tuning reads 0.6" in controls
    plain_study = replace(study, leads=())
    assert [claim.path for claim in plain_study.leading()] == ["probe", "probe", "misled"]
    for leads in (["nothing"], "probe"):
        with pytest.raises(ValueError, match="leads should"):
            replace(study, leads=leads)


def test_three_cohorts():
    def verdicts(after, before):
        return run("three_cohorts", after_d3=after, before_d3=before)[1]

    assert verdicts(planted([0, 1, 2]), planted([1, 2, 0])) == [FOUND] * 14
    swapped = [NOT_FOUND, FOUND, NOT_FOUND, FOUND, FOUND, NOT_FOUND]
    assert verdicts(planted([0, 2, 1]), planted([0, 2, 1]))[:2] == swapped[:2]
    assert verdicts(planted([0, 2, 1]), planted([0, 2, 1]))[4:8] == [*swapped[4:], *swapped[:2]]
    assert FOUND not in verdicts(null(3), null(3, seed=1))


def test_never_seen_entities_are_drawn_grey_and_first():
    table = three_cohorts.analyse(PROBER, planted([0, 1, 2]), planted([1, 2, 0])).tables[
        "projections"
    ]
    colours = cohort_colours(table.loc[table["moment"] == "before_d3", "cohort"])
    assert list(colours) == ["D3 (never seen)", "D1", "D2"] and colours["D3 (never seen)"] == "0.6"
    assert cohort_colours(["1", "2", "3", "4", "never seen"])["never seen"] == "0.6"


def test_reexposure():
    before = planted([0, 1, 2])
    metrics, verdicts = run("reexposure", before=before, after=planted([0, 2, 1]))
    assert metrics["after"]["order"] == "D1 < D3 < D2" and verdicts == [FOUND] * 12
    unmoved = [NOT_FOUND, FOUND, NOT_FOUND, FOUND, FOUND, FOUND]
    assert run("reexposure", before=before, after=before)[1] == unmoved * 2


def test_the_earlier_probe_shows_a_reexposure_that_leaves_nothing_to_fit_a_new_one_on():
    after = planted([5, 7, 5])  # all have moved, and D1 and D3 are now equally old
    metrics, verdicts = run("reexposure", before=planted([0, 1, 2]), after=after)
    assert verdicts[0] == FOUND and FOUND not in (verdicts[1], verdicts[3])
    assert metrics["chosen_cell"]["unchanged"]["last_gap"]["value"] == pytest.approx(2, abs=0.2)
    assert "could be familiarity alone" in load_study("reexposure").headline(metrics)


@pytest.mark.parametrize("name", ["three_cohorts", "reexposure"])
def test_a_signal_away_from_the_papers_cell_is_found_only_at_the_chosen_one(name):
    world = {key: moved(cache) for key, cache in worlds.WORLDS[name][0]().items()}
    metrics, verdicts = run(name, **world)
    assert verdicts[:6] == [FOUND] * 6 and FOUND not in verdicts[6::2]
    assert "more than familiarity. At the paper's layer and token, it is not clear" in load_study(
        name
    ).headline(metrics)


def test_the_other_studies_follow_the_signal_to_its_cell_too():
    metrics = run("six_cohorts", **worlds.six_cohorts(cache=moved(planted(worlds.STEPS))))[0]
    assert (
        metrics["chosen_cell"]["older_gap"]["ci_low"]
        > 0
        > metrics["logistic"]["older_gap"]["ci_low"]
    )
    verdicts = run("statistics", cache=moved(worlds.statistics()["cache"]))[1]
    assert verdicts[0] == NOT_FOUND and verdicts[2] == FOUND
    runs = {key: moved(worlds.geometry()[key]) for key in ("first", "second")}
    metrics = run("geometry", **worlds.geometry(**runs))[0]
    assert not metrics["has_axis"] and metrics["chosen_cell"]["cosine"]["runs"]["ci_low"] > 0.8


def test_the_text_of_documents_is_not_taken_for_one_of_the_prompts():
    """The prompts share an axis, and the trained text has another."""
    text = worlds.along(1)
    text.data.attrs["subjects"] = "documents"
    six = run("six_cohorts", **worlds.six_cohorts(cache=planted([0] * 6, subjects="documents")))[0]
    geometry = run("geometry", **worlds.geometry(first=text))[0]
    for metrics, key in ((six, "weakest_transfer"), (geometry, "paraphrase_transfer")):
        assert min(metrics[key]["ci_low"], metrics["chosen_cell"][key]["ci_low"]) > 0.8
    for cosine in (geometry["cosine"], geometry["chosen_cell"]["cosine"]):
        assert min(cosine["prompts"]["ci_low"], cosine["paraphrases"]["ci_low"]) > 0.8
    assert geometry["cosine"]["runs"]["ci_high"] < 0.3


def test_choosing_among_many_cells_finds_no_order_in_noise():
    found = 0
    for seed in range(20):
        caches = [as_cache(noise(300, 2 * seed + n, 4, 4), cohorts(300, 3)) for n in (0, 1)]
        found += run("reexposure", before=caches[0], after=caches[1])[1].count(FOUND)
    assert found <= 12  # 5% of the 240 verdicts


def test_a_history_is_judged_by_last_exposure():
    metrics = run("history", **worlds.history())[0]
    assert metrics["last_exposure"] == metrics["order"] == "D2 < D3 < D1"
    assert metrics["smallest_gap"]["ci_low"] > 0 and metrics["found"]
    assert run("history", **worlds.history((0, 0, 0)))[0]["smallest_gap"]["ci_low"] < 0
    rows = [{"cohorts": [1, 2, 3], "order": "shuffled"}]
    about = {"history": rows, "cohort_names": ["D1", "D2", "D3"]}
    metrics, verdicts = run("history", **worlds.history((0, 1, 2), about=about))
    assert metrics["in_order"] is None and verdicts[0] == verdicts[-1] == NOT_APPLICABLE
    assert metrics["last_exposure"] == "D1 = D2 = D3" and not metrics["found"]
    assert "same shuffled epoch" in history.sentence(metrics)


@pytest.mark.parametrize(
    ("key", "values", "words"),
    [("exposures", (16, 4, 4), "had 4 and 16 exposures"), ("lr_sum", (0.5, 1, 1), "1 and 0.5")],
)
def test_a_history_with_unequal_doses_says_nothing_about_order(key, values, words):
    world = worlds.history()
    world["readers"][key] = np.resize(values, 1800)
    metrics, verdicts = run("history", **world)
    assert metrics["probe"]["ci_low"] > 0.7 and not metrics["found"]
    assert verdicts[0] == NOT_APPLICABLE and words in history.sentence(metrics)


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [((3, 2, 1), [FOUND, FOUND]), ((3, 1, 0), [NOT_FOUND, FOUND]), ((0, 0, 0), [NOT_FOUND] * 2)],
)
def test_washout(gaps, expected):
    assert run("washout", **worlds.washout(gaps))[1][-2:] == expected


def test_the_signal_does_not_survive_washout_while_a_control_reads_it_too():
    metrics, verdicts = run("washout", **worlds.washout(base=worlds.core()["trained"]))
    assert metrics["end"]["ci_low"] > 0.6 and FOUND not in (verdicts[0], verdicts[-2])


def test_washout_shows_a_direction_that_has_turned():
    metrics = run("washout", **worlds.washout(first_gap=-3))[0]
    assert metrics["found"] and metrics["first_probe"]["unchanged"]["auc"]["ci_high"] < 0.15


@pytest.mark.parametrize(
    ("known", "words"),
    [((1, 1, 2, 3, 0), "no clear trace in the losses"), ((0, 1, 2, 3, 0), "from unseen ones")],
)
def test_dose_claims_nothing_about_time_when_its_manipulation_fails(known, words):
    metrics, verdicts = run("dose", **worlds.dose(known=known))
    assert metrics["time"]["probe"]["ci_low"] > 0.7 and not metrics["time"]["found"]
    assert verdicts[:9] == [*[NOT_APPLICABLE] * 8, FOUND]
    sentence = load_study("dose").headline(metrics)
    assert "no claim about time" in sentence and words in sentence


def test_dose_refuses_rows_that_do_not_cross_time_with_exposures():
    world = worlds.dose()
    world["readers"]["exposures"] = np.resize([4, 12, 5, 12, 0], 3000)
    with pytest.raises(RecencyError, match="equally few"):
        run("dose", **world)


def test_a_report_opens_with_what_its_studies_support_together():
    unmatched = worlds.core(readers=worlds.readers(loss=30))
    made = {"core": unmatched, "washout": worlds.washout(), "dose": worlds.dose()}
    results = {name: [run(name, **world)[0]] for name, world in made.items()}

    def first_sentence(*names):
        return opening({name: load_study(name) for name in names}, results)[0]

    assert first_sentence("core").startswith("This run supports a signal beyond single tokens")
    two, three = first_sentence("core", "washout"), first_sentence(*made)
    assert two.startswith("Together, the studies core and washout support recency of entities")
    assert three.startswith(
        "Together, the studies core, washout and dose support a reading of time"
    )
    assert "too few entities" in three and "after 2 more epochs" in three and ". " not in three

    def plainly(names, results=results):
        return answer({name: load_study(name) for name in names}, results)

    assert plainly(["core"]).endswith("but that may only reflect how well it knows them.")
    assert plainly(made).startswith("Taking the studies core, washout and dose together, the model")
    assert plainly(made).endswith("that it saw equally often and knows equally well.")
    seeds = {"core": results["core"] * 2 + [{**results["core"][0], "explanation": "none"}]}
    most, least = plainly(["core"], seeds).split(". ")
    assert most.startswith("In 2 of 3 seeds, the") and least.startswith("In 1 of 3 seeds, there is")


def test_statistics():
    resid = noise(3000, 0) + 3
    assert (
        run("statistics", cache=as_cache(resid, cohorts(3000, 2)))[1][:4] == [NOT_FOUND, FOUND] * 2
    )
    resid[1::2, -1, -1] *= 1.25
    metrics, verdicts = run("statistics", cache=as_cache(resid, cohorts(3000, 2)))
    assert verdicts[:4] == [FOUND, NOT_FOUND] * 2 and metrics["norms"]["tokens_that_differ"] == 1
    assert metrics["norms"]["last_token"]["percent"]["value"] == pytest.approx(-20, abs=1)


def test_tables_2_and_3_match_the_long_way():
    early, late = noise(50, 0)[:, 0, 0] + 1.0, noise(70, 1)[:, 0, 0] + 1.2
    u, v = (part / np.linalg.norm(part, axis=1, keepdims=True) for part in (early, late))
    expected = [(u @ u.T)[np.triu_indices(50, 1)].mean(), (v @ v.T)[np.triu_indices(70, 1)].mean()]
    found = statistics.mean_cosines(early, late)
    assert list(found.values()) == pytest.approx([*expected, (u @ v.T).mean()], rel=1e-4)
    a, b = np.linalg.norm(early, axis=1), np.linalg.norm(late, axis=1)
    is_late = np.arange(120) >= 50
    task = Task(np.ones(120, bool), is_late, np.zeros(120, int))
    row = statistics.compare_norms(np.vstack([early, late]), task, 7)
    assert row["p_adjusted"] == pytest.approx(7 * stats.ttest_ind(a, b, equal_var=False).pvalue)
    assert row["cohens_d"] == pytest.approx(
        stats.ttest_ind(a, b).statistic * (1 / 50 + 1 / 70) ** 0.5, rel=1e-4
    )


def copied(cache, copies=4):
    """Every entity several times over, as one block."""
    rows = np.arange(cache.data.sizes["entity"]).repeat(copies)
    return Cache(cache.data.isel(entity=rows).assign_coords(block=("entity", rows)))


def test_copies_of_an_entity_do_not_narrow_the_interval_of_the_norms():
    alone, copies = (run("statistics", cache=c)[0] for c in (null(), copied(null())))
    assert copies["norms"]["last_token"]["percent"] == pytest.approx(
        alone["norms"]["last_token"]["percent"], abs=0.02
    )


def test_copies_do_not_narrow_the_interval_of_a_mean_or_of_pairs_put_in_order():
    values = np.random.default_rng(0).standard_normal(1200)
    copies = intervals.mean(values.repeat(4), groups=np.arange(1200).repeat(4))
    assert copies == pytest.approx(intervals.mean(values), abs=1e-3)
    cache = Cache(null(4).data.assign_coords(last_step=("entity", np.arange(1200) % 4)))
    alone = origin._order_by_gap(cache, values, 0)
    copies = origin._order_by_gap(copied(cache), values.repeat(4), 0)
    ratio = (copies["ci_high"] - copies["ci_low"]) / (alone["ci_high"] - alone["ci_low"])
    assert ratio.between(0.75, 1).all()  # 0.5 if they were independent; new partners add a little


def test_balancing_removes_a_signal_that_is_only_norm():
    metrics, verdicts = run("balancing", **worlds.balancing("activation"))
    assert metrics["activation"]["full"]["ci_low"] > 0.6
    assert verdicts[1:3] == [NOT_FOUND] * 2 and verdicts[0] != FOUND
    assert verdicts[3:12] == verdicts[15:24] == [FOUND] * 9  # the other statistics are bystanders
    coarse = metrics["activation"]["three_quantile_bins"]
    assert coarse["balanced"] < coarse["random"]


def test_balancing_is_not_found_when_most_of_the_signal_goes():
    world = worlds.balancing("backward")
    world["context"]["backward"] += 0.6 * np.random.default_rng(5).standard_normal((4000, 1))
    metrics, verdicts = run("balancing", **world)
    assert metrics["backward"]["matched"]["ci_low"] > 0.5 and verdicts[8] == NOT_FOUND


def test_regressing_out_a_statistic_that_gives_the_label_away_gets_no_verdict():
    """The activations hold the cohort and nothing of the statistic, yet the signal goes."""
    world = worlds.balancing(count=1000)
    world["context"]["backward"] += 4 * (np.arange(1000) % 2)[:, None]
    metrics, verdicts = run("balancing", **world)
    left = metrics["backward"]["residualised"]
    assert metrics["backward"]["full"]["accuracy"] > 0.8 and left["accuracy"] < 0.6
    assert left["cost_of_the_label"] == pytest.approx(left["loss"]["value"], abs=0.06)
    assert verdicts[7] == NOT_APPLICABLE and metrics["forward"]["residualised"]["testable"]


def test_balancing_keeps_an_independent_signal_and_reports_empty_bins():
    result = balancing.analyse(PROBER, **worlds.balancing())
    metrics, sweep = plain(result.metrics), result.tables["sweep"]
    assert metrics["activation"]["three_quantile_bins"]["balanced"] > 0.8
    assert sweep.loc[sweep["rows"] < 40, "balanced"].isna().all() and (sweep["rows"] < 40).any()
    assert set(run("balancing", **worlds.balancing("none", 1000))[1][:24]) == {NOT_APPLICABLE}


def test_balanced_rows_are_training_rows_with_equal_cohorts_in_each_bin():
    rng = np.random.default_rng(0)
    late, train = rng.random(900) < 0.5, rng.random(900) < 0.8
    values = rng.standard_normal((900, 2)) + late[:, None]
    kept = confounds.balanced_rows(values, late, train, 2, "quantile", rng)
    corner = (values >= np.median(values[train], axis=0)) @ [1, 2]
    assert not (kept & ~train).any()
    for place in range(4):
        sides = [(corner == place) & side for side in (late, ~late)]
        assert [(kept & s).sum() for s in sides] == [min((train & s).sum() for s in sides)] * 2


def test_datapoints_and_that_question_type_gives_nothing_away():
    assert run("datapoints", **worlds.datapoints(0, 1))[1] == [NOT_FOUND, NOT_FOUND]


def test_self_report_is_scored_on_held_out_aliases_alone():
    metrics, verdicts = run("self_report", **worlds.self_report())
    assert verdicts == [FOUND, PASSED]
    measured = worlds.self_report()["measured"]
    right = [(measured[k] > 0) == measured["late"] for k in ("sequential", "mixed")]
    gains = (right[0].astype(float) - right[1])[measured["held_out"]]
    width = metrics["advantage"]["ci_high"] - metrics["advantage"]["ci_low"]
    assert width == pytest.approx(2 * 1.96 * stats.sem(gains), rel=0.02)  # a plain held-out set
    assert run("self_report", **worlds.self_report("memorised", "guess"))[1][0] == NOT_FOUND
    assert run("self_report", **worlds.self_report(mixed="knows"))[1][0] == INCONCLUSIVE


@pytest.mark.parametrize(("gap", "verdict"), [(0, INCONCLUSIVE), (6, NOT_FOUND)])
def test_vision_gets_nothing_from_memorising_classes(gap, verdict):
    """400 classes are too few to show that a probe is within five points of chance."""
    classes = np.repeat(np.arange(400), 4)
    resid = 3 * noise(400, 0, hidden=64)[classes] + noise(1600, 1, hidden=64)
    resid[classes % 2 == 1, 1, 2, 0] += gap
    aliases = {"alias": ("entity", classes.astype(str))}
    cache = as_cache(resid, cohorts(400, 2)[classes], None, aliases, classification={})
    metrics, verdicts = run("vision", cache=cache)
    assert verdicts == [verdict] and metrics["probe"]["training_accuracy"] > 0.6
    assert (metrics["probe"]["ci_low"] > 0.5) == bool(gap)


def test_an_unused_direction_is_not_found_by_any_edit():
    unused = [claim.path for claim in load_study("intervention").claims]
    assert run("intervention", **worlds.intervention(unused, False))[1] == [NOT_FOUND] * 8


def test_origin():
    metrics, verdicts = run("origin", **worlds.origin(kept=("attention", "mlp")))
    assert verdicts == [FOUND, NOT_FOUND, NOT_FOUND, FOUND, FOUND]
    assert 10 <= metrics["clock"]["resolution_steps"] <= 60
    metrics, verdicts = run("origin", **worlds.origin(ticks=np.zeros(24), gap=0))
    assert FOUND not in verdicts and metrics["clock"]["resolution_steps"] is None


def test_geometry_is_not_bent_or_shortened_by_noise():
    metrics = run("geometry", **worlds.geometry(first=worlds.along(0, bend=1.2)))[0]
    line, bend = worlds.STEPS.var(), (1.2 * np.array([1, -0.2, -0.8, -0.8, -0.2, 1])).var()
    assert metrics["straightness"]["value"] == pytest.approx(line / (line + bend), abs=0.03)
    assert metrics["cosine"]["runs"]["value"] == pytest.approx(1, abs=0.02)
    flat = run("geometry", **worlds.geometry(first=null(6, 1800)))[1]
    assert flat[:4] == [NOT_APPLICABLE] * 4


def test_a_straight_shared_axis_has_no_share_or_cosine_above_one():
    metrics = run("geometry", **worlds.geometry())[0]
    for part in (metrics, metrics["chosen_cell"]):
        for estimate in (part["straightness"], *part["cosine"].values()):
            assert 0.8 < estimate["ci_low"] <= estimate["value"] <= estimate["ci_high"] <= 1


def test_an_estimate_that_is_null_says_why():
    metrics = run("geometry", **worlds.geometry(first=null(6, 1800)))[0]
    claims = load_study("geometry").claims
    shown = [claim.shown(metrics) for claim in claims[:4]]
    assert shown == ["the centroids have no clear direction"] * 4


def test_a_leading_claim_that_cannot_be_measured_gives_way():
    study, metrics = load_study("core"), run("core", **worlds.core())[0]
    assert [claim.path for claim in study.leading([metrics])] == ["probe", "misled", "matched"]
    few = {**metrics, "misled": None, "matched": None}
    assert [claim.path for claim in study.leading([few])] == [
        "probe",
        "embeddings_reset",
        "readers.alias_loss",
    ]
    assert study.leading([few, metrics]) == study.leading([metrics])
