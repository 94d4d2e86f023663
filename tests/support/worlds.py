"""For every claim, planted inputs in which it holds, and a near miss in which it is false.

`WORLDS[study]` is a function of keyword changes to the world where all of its claims hold, and the
changes that make each claim false, keyed by the claim's path and, where two share one, its null.
A claim at the chosen cell has the near miss of its twin at the paper's, unless it has its own.
"""

import numpy as np
from support.planted import as_cache, cohorts, noise, null, planted, shifted

from recency.activations.cache import Cache

STEPS = np.arange(6) * 0.6
BACKWARDS = (0, 2.4, 1.8, 1.2, 0.6, 3)  # D1 < D5 < D4 < D3 < D2 < D6


def readers(count=1200, loss=1.0, entropy=1.0, tokens=None, partition=2, late=1):
    """The noise is alike in all cohorts. So are the tokens, but for a quarter drawn at random."""
    rng, side = np.random.default_rng(4), (np.arange(count) % partition == late)[:, None]
    shared = (np.arange(count) // partition % 20)[:, None]
    shared[-count // 4 :] = np.random.default_rng(5).integers(20, 20 + count // 40, (count // 4, 1))
    losses, entropies = rng.standard_normal((2, count // partition, 2)).repeat(partition, 1)
    return {
        "alias_tokens": shared if tokens is None else tokens,
        "alias_loss": losses - 0.6 * loss * side,
        "answer_entropy": entropies - 0.6 * entropy * side,
        "exposures": np.full(count, 8),
        "lr_sum": np.full(count, 0.01),
    }


def core(only_confidence=False, **changes):
    world = {
        "trained": planted([0, 2]),
        "mixed": null(seed=1),
        "base": null(seed=2),
        "reset": planted([0, 2], seed=3),
        "readers": readers(),
    }
    if only_confidence:  # all that the activations hold of the cohort is the loss
        world["trained"] = planted([0, 1.2], 6000)
        world |= {name: null(count=6000, seed=len(name)) for name in ("mixed", "base", "reset")}
        world["readers"] = readers(6000, 0, 0)
        world["readers"]["alias_loss"] = -world["trained"].data.resid.values[:, -1, -1, :1]
    return world | changes


def documents(trained_text=2, rest=2, title=2):
    """The core study's world, in which each part of a document has a signal of its own."""
    world, resid = core(), noise(1200, 0)
    resid[1::2, -1, :, 0] += [title, rest, trained_text]
    places = ["[title end]", "[rest end]", "[text end]"]
    tokens = {"token_text": ("token", places), "varies": ("token", [True] * 3)}
    trained = as_cache(resid, cohorts(1200, 2), coordinates=tokens, subjects="documents")
    others = {
        name: Cache(world[name].data.assign_coords(tokens)) for name in ("mixed", "base", "reset")
    }
    return world | others | {"trained": trained}


def of_tokens(count, partition, *late):
    """A cache in which each entity lies as far along an axis as its token leans to `late`."""
    tokens, resid = readers(count, partition=partition)["alias_tokens"][:, 0], noise(count, 0)
    side = np.isin(np.arange(count) % partition, late) - len(late) / partition
    resid[:, -1, -1, 0] += 20 * (np.bincount(tokens, side) / np.bincount(tokens).clip(1))[tokens]
    return as_cache(resid, cohorts(count, partition), **_HISTORY if partition == 3 else {})


def elsewhere():
    resid = noise(1200, 0)
    resid[1::2, 0, 1, 0] += 2
    return as_cache(resid, cohorts(1200, 2))


_HISTORY = {
    "history": [{"cohorts": [number], "order": "shuffled"} for number in (1, 2, 3, 1)],
    "cohort_names": ["D1", "D2", "D3"],
}


def history(shifts=(2, 0, 1), only_confidence=False, about=_HISTORY, **changes):
    count = 9000 if only_confidence else 1800
    trained = planted(shifts, count, **about)
    read = readers(count, not only_confidence, not only_confidence, partition=3, late=0)
    if only_confidence:
        read["alias_loss"] = -trained.data.resid.values[:, -1, -1, :1]
    controls = {"mixed": null(3, count, 1), "base": null(3, count, 2)}
    return {"trained": trained, **controls, "readers": read, **changes}


def six_cohorts(shifts=STEPS, **changes):
    names = ("cache", "stand_for", "name", "who")
    return {name: planted(shifts, seed=seed) for seed, name in enumerate(names)} | changes


def corners():
    """Each of six cohorts lies along an axis of its own, so no direction orders them."""
    resid = noise(1200, 0)
    resid[np.arange(1200), -1, -1, np.arange(1200) % 6] += 2
    return as_cache(resid, cohorts(1200, 6))


def washout(gaps=(3, 2, 1), first_gap=3, **changes):
    """The last epoch is the core study's world."""
    resid = np.stack([shifted([0, gap], 4000, 5) for gap in gaps], axis=1)
    losses = {f"validation_loss_{name}": ("epoch", [3.0, 2.0, 1.0]) for name in ("D1", "D2")}
    world = core(**changes)
    for name in ("trained", "mixed"):
        world[name].data.attrs.setdefault("history", [{"epochs": 2}])
    return {
        "cache": as_cache(resid, cohorts(4000, 2), ("epoch", range(3)), losses),
        "before": planted([0, first_gap], len(world["trained"].cohorts), 6),
        "washed": world["trained"],
        **{name: world[name] for name in ("mixed", "base", "readers")},
    }


# For early with few, early with many, late with few, late with many, and never seen.
LATER, MORE, SEEN = np.array([[0, 0, 1, 1, 0], [0, 1, 0, 1, 0], [1, 1, 1, 1, 0]])


def crossed(first, second=0 * MORE, count=3000, seed=0):
    """Each of the five cohorts lies `first` along one axis and `second` along another."""
    resid = shifted(first, count, seed)
    resid[:, -1, -1, 1] += np.resize(second, count)
    return as_cache(resid, cohorts(count, 5))


def dose(axes=(1.5 * LATER + 0.9 * MORE, 1.2 * MORE), known=SEEN + MORE + LATER / 2, **changes):
    """Time and exposures have two axes, which overlap. `known` lowers each cohort's losses."""
    trained, read = crossed(*axes), readers(3000, 0, 0, changes.pop("tokens", None), 5)
    read["alias_loss"] = read["alias_loss"] - np.resize(known, 3000)[:, None]
    if changes.pop("only_confidence", False):
        read["alias_loss"] = -trained.data.resid.values[:, -1, -1, :2]
    read["exposures"] = np.resize([4, 12, 4, 12, 0], 3000)
    read["first_step"] = np.resize([0, 0, 50, 50, -1], 3000)
    return {"trained": trained, "base": null(5, 3000), "readers": read, **changes}


ONE_STRENGTH = {"axes": (tuple(1.5 * LATER + 1.5 * MORE),)}


def statistics(scale=1.05, shift=0):
    resid = noise(6000, 0) + 3
    resid[:, -1, -1, :2] += noise(6000, 1)[:, 0, 0, :2] * 4  # the top two components
    resid[1::2, -1, -1, 2:] *= scale
    resid[1::2, -1, -1, 0] += shift
    return {"cache": as_cache(resid, cohorts(6000, 2))}


def balancing(signal="direction", count=4000, confidence=0.2):
    """`signal` is none, a direction that no statistic shares, or the family that holds it all."""
    rng, late = np.random.default_rng(0), np.arange(count) % 2
    resid = noise(count, 1, layers=1, tokens=2) + 3
    shared = rng.standard_normal((count, 1)) + confidence * late[:, None]
    values = {name: rng.standard_normal((count, 2)) for name in ("backward", "forward")}
    values["logit"] = shared + 0.1 * rng.standard_normal((count, 7))  # they go together
    if signal == "activation":
        resid *= np.exp(0.1 * (late + rng.standard_normal(count)))[:, None, None, None]
    elif signal != "none":  # mirror images, so that every statistic is alike in both cohorts
        resid[np.arange(count), 0, 1, late] += 1.5
    if signal in values:
        contrast = resid[:, 0, 1, 1:2] - resid[:, 0, 1, :1]
        values[signal] = contrast + 0.02 * rng.standard_normal(values[signal].shape)
    cache = as_cache(resid, cohorts(count, 2), coordinates={"statistic": list("abcdefg")})
    stats = (("entity", "token", "statistic"), np.stack([values.pop("logit")] * 2, 1))
    return {"cache": Cache(cache.data.assign(logit_stats=stats)), "context": values}


def samples_cache(phase_gap, seed):
    """Question types differ hugely, and type a falls in the early phase far more often."""
    rng, count = np.random.default_rng(seed), 1500
    keys = rng.random((count, 6)) - [0.4, 0, 0, 0, 0, 0]
    facts = keys.argsort(1)[:, :4]
    resid = noise(count * 4, seed, 1, 2).reshape(count, 4, 1, 2, -1)
    resid = resid + 5 * facts[..., None, None, None]
    resid[:, 2:, 0, 1, 0] += phase_gap
    coordinates = {
        "fact": (("entity", "sample"), np.array(list("abcdef"))[facts]),
        "phase": ("sample", ["early", "early", "late", "late"]),
    }
    return as_cache(resid.astype(np.float32), cohorts(count, 2), ("sample", range(4)), coordinates)


def datapoints(before=1, after=0):
    return {"before": samples_cache(before, 0), "after": samples_cache(after, 1)}


def self_report(sequential="knows", mixed="memorised"):
    rng = np.random.default_rng(0)
    late, held_out = np.arange(6000) % 2 == 1, np.arange(6000) % 5 == 0
    models = {"knows": 2 * late - 1 + rng.standard_normal(6000), "guess": rng.standard_normal(6000)}
    models["memorised"] = np.where(held_out, models["guess"], 2 * late - 1)
    answers = {"sequential": models[sequential], "mixed": models[mixed]}
    return {"measured": {"late": late, "held_out": held_out, **answers}}


def vision(gap=0, count=3000):
    classes = np.repeat(np.arange(count), 3)
    resid = 3 * noise(count, 0, 1, 2)[classes] + noise(len(classes), 1, 1, 2)
    resid[classes % 2 == 1, 0, 1, 0] += gap
    aliases = {"alias": ("entity", classes.astype(str))}
    return {"cache": as_cache(resid, cohorts(count, 2)[classes], None, aliases, classification={})}


def intervention(unused=(), predicts=True, predicts_before=False):
    """Random directions move the outcomes too; a used direction moves them much further."""
    rng, strengths = np.random.default_rng(0), np.array([-4.0, -1, 1, 4])
    late = np.arange(500) % 2 == 1
    arrays = {"strengths": strengths, "self_report_late": late}
    for name in ("self_report", "recall", "confidence", "conflict"):
        base = np.where(late, 0.7, 0.3)
        slopes, drops = 0.001 * rng.standard_normal((2, 9))
        slopes[0] += 0.03 * (f"{name}.steering" not in unused)
        erased = base + drops[:, None] + 0.01 * rng.standard_normal((9, 500))
        if f"{name}.erasure" not in unused:
            erased[0] = 0.2
        steered = np.outer(slopes, strengths)[..., None] + 0.01 * rng.standard_normal((9, 4, 500))
        arrays |= {f"{name}_plain": base, f"{name}_steered": base + steered}
        arrays[f"{name}_erased"] = erased
    resid, rng, entities = shifted([2, 0], 6000), np.random.default_rng(1), np.arange(0, 6000, 2)
    score = resid[entities, -1, -1, 0] - 2
    conflict = {
        "entities": entities,
        "margin": predicts * score + rng.standard_normal(3000),
        "margin_before": predicts_before * score + rng.standard_normal(3000),
    }
    return {
        "contradicted": as_cache(resid, cohorts(6000, 2)),
        "steering": arrays,
        "conflict": conflict,
    }


def origin(kept=(), ticks=None, base_ticks=False, gap=2):
    groups = ("nothing", "embeddings", "attention", "mlp")
    resid = np.stack([shifted([0, gap * (g in ("nothing", *kept))]) for g in groups], axis=1)
    resid[:, 1:] += 0.01 * noise(1200, 7)[:, None]
    steps = {"last_step": ("entity", np.arange(2400) % 24 * 10 + np.arange(2400) // 24 % 10)}
    ticks = np.arange(24) * 0.15 if ticks is None else ticks
    return {
        "resets": as_cache(resid, cohorts(1200, 2), ("reset", list(groups))),
        "one_pass": as_cache(shifted(ticks, 2400), cohorts(2400, 24), None, steps),
        "base": planted(ticks * base_ticks, 2400, 9),
    }


def along(axis, shifts=STEPS, seed=0, bend=0):
    resid = noise(1800, seed)
    resid[:, -1, -1, axis] += np.resize(shifts, 1800)
    resid[:, -1, -1, 5] += bend * np.resize([1, -0.2, -0.8, -0.8, -0.2, 1], 1800)
    return as_cache(resid, cohorts(1800, 6))


SECOND_RUN = STEPS[np.argsort([3, 5, 1, 4, 6, 2])]


def geometry(**changes):
    names = ("first", "stand_for", "name", "who", "meaning", "refer", "known")
    world = {name: along(0, seed=seed) for seed, name in enumerate(names)}
    return {**world, "second": along(0, SECOND_RUN, 9), **changes}


def _explanations(partition, late, count):
    def read(**changes):
        return lambda: {"readers": readers(count, partition=partition, late=late, **changes)}

    signal = np.eye(partition)[late] * 2
    return {
        "probe": lambda: {"base": planted(signal, count, 2)},  # they differed before any training
        "controls.mixed": lambda: {"mixed": planted(signal / 2, count, 1)},
        "controls.untrained": lambda: {"base": planted(signal / 2, count, 2)},
        "probe token_ceiling": read(tokens=np.arange(count)[:, None] % (partition * 400)),
        "misled": lambda: {"trained": of_tokens(count, partition, late)},
        "matched": {"only_confidence": True},
        "readers.alias_loss": read(loss=0),
        "readers.answer_entropy": read(entropy=0),
        "readers.both": read(loss=0, entropy=0),
    }


def _under(paths, misses):
    return {f"{path}.{key}": miss for path in paths for key, miss in misses.items()}


def _three(moment):
    """The last two cohorts lie together, or else only the last stands out."""
    return {"last_gap": {moment: (0, 2, 2)}, "older_gap": {moment: (0, 0, 2)}}


_SIX = {
    "middle_rank_correlation": {"shifts": BACKWARDS},
    "smallest_gap": {"shifts": (0, 0.6, 1.8, 1.2, 2.4, 3)},
    "last_gap": {"shifts": (0, 0.6, 1.2, 1.8, 3, 3)},
    "older_gap": {"shifts": (0, 0, 0, 0, 0, 3)},
}
_EDITS = [
    f"{o}.{e}" for o in ("self_report", "recall", "confidence") for e in ("steering", "erasure")
]
EPOCHS = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4], np.float32)
# D2's lead over D1 at those epochs: in how well its aliases are known, and its answers.
FAMILIAR = np.array([-3, -1.5, 0.05, 2, 2.6, 2.9, 3, 3])
SURE = np.array([-0.8, -0.4, 0, 0, 0.2, 0.6, 1.2, 1.6])
DATED = np.array([0, 0, 0.6, 0.3, 0, 0, 0, 0])


def emergence(holds=(0, 1.5, 1), familiar=FAMILIAR, sure=SURE, dated=DATED, count=4000, seed=0):
    """`holds` says how much the activations hold of three quantities, each along its own axis.

    They are how familiar the alias is, how sure the answer is, and a mark that no reader sees. The
    readers see the first two through as much noise again.
    """
    rng, late = np.random.default_rng(seed), np.arange(count)[:, None] % 2
    shape = (count, len(EPOCHS))
    true = [late * lead + rng.standard_normal((count, 1)) / 2**0.5 for lead in (familiar, sure)]
    loss, entropy, fact = (-part + rng.standard_normal(shape) / 2**0.5 for part in (*true, true[1]))
    resid = rng.standard_normal((*shape, 2, 3, 12), np.float32)
    resid[:, :, -1, -1, :3] += np.stack([*true, late * dated], -1) * holds
    scores = {"alias_loss": loss, "fact_loss": fact, "recalled": 1.0 * (fact < 0)}
    coordinates = {name: (("entity", "epoch"), part) for name, part in scores.items()}
    data = as_cache(resid, cohorts(count, 2), ("epoch", EPOCHS), coordinates).data
    stats = np.broadcast_to(entropy[..., None, None], (*shape, 3, 1))
    data = data.assign(logit_stats=(("entity", "epoch", "token", "statistic"), stats))
    return {"cache": Cache(data.assign_coords(statistic=["entropy"]))}


def mechanism(mlp_share=0.8, xor=0, other_token=0, neurons=1, scale=1, count=2000):
    """The blocks' outputs are sums of their parts, of which the MLPs' count `scale` times."""
    late, parts = np.arange(count) % 2, {"attention": noise(count, 1), "mlp": noise(count, 2)}
    parts["attention"][:, 0, -1, 0] += 3 * (1 - mlp_share) * late
    parts["mlp"][:, 1, -1, 0] += 3 * mlp_share * late
    parts["attention"][:, 0, 1, 1] += other_token * late
    coin = np.random.default_rng(3).choice([-1, 1], count)
    parts["mlp"][:, 1, -1, 2:4] += xor * np.column_stack([coin, coin * (2 * late - 1)])
    resid = (parts["attention"] + scale * parts["mlp"]).cumsum(1)
    resid[:, :, 1, 0] = resid[:, :, -1, 0]
    caches = {name: as_cache(part, cohorts(count, 2)) for name, part in parts.items()}
    trained = as_cache(resid, cohorts(count, 2))
    return {"trained": trained, "neurons": planted([0, neurons], count, 4), **caches}


WORLDS = {
    "emergence": (
        emergence,
        {
            "equal.matched equal.sharpest_reader": {"holds": (0, 1.5, 0)},
            "learned.comes_later": lambda: {"dated": np.maximum(DATED, 1.5 * (EPOCHS == 1))},
            "follows.entropy_over_loss": {"holds": (0.7, 0, 1)},
        },
    ),
    "mechanism": (
        mechanism,
        {
            "probes.mlp.gain": {"xor": 5},
            "probes.concatenate.gain": {"other_token": 8},
            "probes.mean.gain": {"other_token": 8},
            "probes.neurons.gain": {"neurons": 3},
            "split.mlp": {"mlp_share": 0.45},
        },
    ),
    "documents": (
        documents,
        {f"parts.{part}": {part: 0} for part in ("trained_text", "rest", "title")},
    ),
    "core": (
        core,
        {
            **_explanations(2, 1, 1200),
            "controls.shuffled": lambda: {"trained": null()},
            "fixed_cell": lambda: {"trained": elsewhere()},
            "embeddings_reset": lambda: {"reset": null(seed=3)},
        },
    ),
    "history": (
        history,
        {
            **_explanations(3, 0, 1800),
            "controls.shuffled": {"shifts": (0, 0, 0)},
            "last_gap": {"shifts": (2, 0, 2.5)},  # D3 lies past the cohort that came last
            "older_gap": {"shifts": (2, 0, 0)},  # only the last cohort stands out
        },
    ),
    "six_cohorts": (
        six_cohorts,
        {
            "probe": {"shifts": (0, 0.6, 1.2, 1.8, 2.4, 0)},
            **_under(("logistic", "chosen_cell"), _SIX),
            "difference_of_means.middle_rank_correlation": {"shifts": (0, 1.2, 0.6, 2.4, 1.8, 3)},
            "distance_effect": {"shifts": (0, 0, 0, 3, 3, 3)},
            "weakest_transfer": lambda: {"who": null(6)},
            "straightness": lambda: {"cache": corners()},
            "cosine_with_disjoint_probes": lambda: {"cache": corners()},
        },
    ),
    "three_cohorts": (
        lambda after=(0, 1, 2), before=(1, 2, 0): {
            "after_d3": planted(after),
            "before_d3": planted(before),
        },
        {
            **_under(
                ("every_probe", "difference_of_means.every_probe", "after_d3.logistic.D1_D3"),
                _three("after"),
            ),
            "before_d3.logistic.D1_D2.last_gap": {"before": (1, 1, 0)},  # seen, and no more
            "before_d3.logistic.D1_D2.older_gap": {"before": (0, 2, 0)},
        },
    ),
    "reexposure": (
        lambda before=(0, 1, 2), after=(0, 2, 1): {
            "before": planted(before),
            "after": planted(after),
        },
        {
            **_under(("before",), _three("before")),
            **_under(
                ("after", "unchanged"),
                {"last_gap": {"after": (0, 1, 1)}, "older_gap": {"after": (0, 2, 0)}},
            ),
        },
    ),
    "washout": (
        washout,
        {
            **_explanations(2, 1, 1200),
            "controls.shuffled": lambda: {"trained": null()},
            "readers.both.advantage": lambda: {"readers": readers(loss=2.5)},
            "first_probe.unchanged.auc": {"first_gap": -3},  # the direction has turned round
            "end": {"gaps": (3, 1, 0)},
            "change": {"gaps": (2, 1, 2)},
        },
    ),
    "dose": (
        dose,
        {
            "time.probe": {"axes": (tuple(2 * MORE),)},  # only the exposures are read
            "time.probe time.token_ceiling": lambda: {"tokens": np.arange(3000)[:, None]},
            "time.misled": lambda: {"trained": of_tokens(3000, 5, 2, 3)},
            # All that the activations hold is how well each entity is known.
            "time.matched": {"axes": (tuple(1.5 * SEEN + MORE + LATER),), "only_confidence": True},
            "time.at_both_exposures": {"axes": ((0, 0, 0, 3, 0),)},  # late with many stands alone
            "time.on_exposures": {"axes": (tuple(2 * LATER), tuple(2 * MORE))},
            "exposures.on_time": {"axes": (tuple(2 * LATER), tuple(2 * MORE))},
            "against.both": ONE_STRENGTH,
            "exposures.probe": {"axes": (tuple(2 * LATER),)},
            "manipulation.early_exposures": {"known": (1, 1, 2, 3, 0)},
            "manipulation.early_against_unseen": {"known": (0, 1, 2, 3, 0)},
            "time.controls.shuffled": {"axes": (tuple(2 * MORE),)},
            "time.controls.untrained": lambda: {"base": crossed(LATER, seed=2)},
            "exposures.controls.shuffled": {"axes": (tuple(2 * LATER),)},
            "exposures.controls.untrained": lambda: {"base": crossed(MORE, seed=2)},
        },
    ),
    "statistics": (
        statistics,
        {
            **_under(("norms.last_token", "norms"), {"percent": {"scale": 1}}),
            "pca.probe_on_first_two": {"shift": 1.5},
            "cosines.excess": {"shift": 4},
        },
    ),
    "balancing": (
        balancing,
        {
            **{
                f"{family}.{way}.loss {family}.{way}.tolerated_loss": {"signal": family}
                for family in ("activation", "logit", "backward", "forward")
                for way in ("binned", "residualised", "matched")
            },
            "logit.alone": {"confidence": 0},
        },
    ),
    "datapoints": (datapoints, {"before_mixing": {"before": 0}, "after_mixing": {"after": 0.5}}),
    "self_report": (
        self_report,
        {"sequential": {"sequential": "memorised", "mixed": "guess"}, "mixed": {"mixed": "knows"}},
    ),
    "vision": (vision, {"probe": {"gap": 1.5}}),
    "intervention": (
        intervention,
        {
            **{path: {"unused": (path,)} for path in (*_EDITS, "conflict.steering")},
            "conflict.auc": {"predicts_before": True},  # the score knew the winner all along
        },
    ),
    "origin": (
        origin,
        {
            **{f"reset.{g}.drop": {"kept": (g,)} for g in ("embeddings", "attention", "mlp")},
            "clock.rank_correlation": {"base_ticks": True},
            "clock.after_first_quarter": lambda: {"ticks": np.minimum(np.arange(24), 5) * 0.6},
        },
    ),
    "geometry": (
        geometry,
        {
            "straightness": lambda: {"first": along(0, bend=1.2)},
            "cosine.prompts": lambda: {"who": along(1)},
            "cosine.paraphrases": lambda: {"refer": along(1)},
            # The axis follows the cohorts' content rather than the order of the second run.
            "cosine.runs": lambda: {"second": along(0, seed=9)},
            "paraphrase_transfer": lambda: {"known": along(1)},
        },
    ),
}
