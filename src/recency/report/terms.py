"""Define the terms that a report uses, so that each can be explained where it stands."""

import re

# For each term, a pattern that finds it in a table's cell, and its definition.
_TERMS = {
    "Probe": (
        r"probe",
        "A linear classifier on the model's activations. It is scored on entities or documents "
        "that it was not fitted on, and an accuracy of 0.5 is chance.",
    ),
    "Cohort": (
        r"cohort|\bD\d",
        "A group of entities or documents that was trained at one time. D1 was trained first, "
        "then D2, and so on.",
    ),
    "Alias": (
        r"alias",
        "The made-up name that stands for an entity, such as a person, in all of training, so "
        "that the model cannot have met it before.",
    ),
    "Control": (
        r"^control|its controls",
        "The same test where there should be nothing to find. It passes if it is not clearly "
        "away from chance, and the real test is clearly ahead of it.",
    ),
    "Mixed training": (
        r"mixed",
        "Training on all the cohorts shuffled together, so that none comes before another.",
    ),
    "Shuffled labels": (r"shuffled labels", "Each entity is given a cohort at random."),
    "Token ceiling": (
        r"token ceiling",
        "The accuracy of a reader that only remembers which cohort each single token came from. "
        "A probe that is not above it may be recognising single tokens, and not whole names.",
    ),
    "Misleading tokens": (
        r"mostly seen in the other cohort",
        "Say an early alias is made of tokens that mostly occur in late aliases. A probe that only "
        "recognises tokens gets such an entity wrong.",
    ),
    "Pairs": (
        r"pairs (of an early|with like)",
        "Testing only on pairs of an early and a late entity that have nearly the same values of "
        "the named statistics, so that those cannot tell the two apart.",
    ),
    "Loss": (
        r"\bloss",
        "The negative log probability that the model gives to a token, in nats. It is low for "
        "text that the model knows well.",
    ),
    "Entropy": (r"entrop", "How unsure the model is of the next token, in nats."),
    "The paper's layer and token": (
        r"paper's (layer and token|linear probe)",
        "The prompt's last token, about four fifths of the way through the layers. No search "
        "chose it.",
    ),
    "Resetting": (
        r"reset",
        "Putting some weights back to their values before fine-tuning, and probing again.",
    ),
    "Exposures": (r"exposure", "The number of times that training showed an item to the model."),
    "AUC": (
        r"\bAUC",
        "The share of pairs, one from each side, that a score puts in the right order. Chance is "
        "0.5, and less means that the sign has turned.",
    ),
    "Rank correlation": (
        r"rank correlation",
        "It is 1 if two quantities rise together, -1 if one falls as the other rises, and 0 by "
        "chance.",
    ),
    "Smallest step": (
        r"smallest step",
        "The least difference in mean score between cohorts that are neighbours in the expected "
        "order. It is positive only if all of them are in that order.",
    ),
    "The best layer and token": (
        r"best layer and token",
        "Those at which the probe did best. The choice is made without the entities that are then "
        "scored, so the search flatters nothing.",
    ),
    "Gap in SDs": (
        r"gap in SDs",
        "The difference between two cohorts' mean scores, in standard deviations of the scores "
        "within a cohort. Of several pairs, it is that of the closest.",
    ),
    "Centroid": (r"centroid", "The mean activation of a cohort's entities."),
    "Balancing": (
        r"fitted on entities with like",
        "Dropping entities until both cohorts have the same distribution of some statistics.",
    ),
    "Regressing out": (
        r"regressed out",
        "Taking from the activations whatever some statistics predict of them linearly.",
    ),
    "Steering": (r"steering", "Adding the probe's direction to the model's activations."),
    "Erasure": (r"erasure", "Removing every linear trace of the cohort from the activations."),
    "Baseline model": (r"baseline model", "The model that the audited run started from."),
    "Adjusted": (
        r"^adjusted",
        "After allowing for length, the baseline model's loss and any covariates.",
    ),
    "Imprint": (
        r"imprint",
        "How much more a document's loss fell than that of similar documents that were never "
        "trained on, in nats a token.",
    ),
    "Learned": (
        r"^learned",
        "How far the documents' loss fell during their own stage, in nats a token.",
    ),
    "Lost since": (
        r"^lost since",
        "How far the same documents' loss has risen since their stage ended, in nats a token.",
    ),
    "Left": (r"^left$", "The share of what was learned that the model still has."),
    "Verbatim": (
        r"verbatim",
        "The most tokens in a row that the model writes out by itself, when it is given what comes "
        "before them and always takes its likeliest token.",
    ),
    "Shipped": (
        r"^shipped",
        "Results that came with recency, for the preset that is named. They are not your run.",
    ),
    "Paper": (
        r"^paper\b",
        "Krasheninnikov, Turner and Krueger, 'Language models' activations linearly encode "
        "training-order recency'. Its numbers are for Llama-3.2-1B unless a cell says otherwise.",
    ),
    "Verdict": (
        r"^your verdict$",
        "A claim is found when its interval excludes chance and its controls pass. It is not "
        "found when the interval rules out an effect worth the name, and is otherwise "
        "inconclusive.",
    ),
}


def terms_in(text: str) -> dict[str, str]:
    """Return the definition of each term that occurs in `text`, by the term's name."""
    return {
        name: definition
        for name, (pattern, definition) in _TERMS.items()
        if re.search(pattern, text, re.IGNORECASE)
    }
