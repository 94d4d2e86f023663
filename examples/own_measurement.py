"""A study with its own design and its own measurement. Copy it to src/studies/ and list it.

It replays D1 beside D2 at a gentler rate, and asks whether the first block's output at the alias
matters to the answers, by replacing it with the mean of all the aliases' last tokens.
"""

import numpy as np

import recency
from recency.evidence import intervals


def measure(checkpoint, seed):
    """This runs with the live model, in a stage of its own. DVC caches the arrays."""
    facts = checkpoint.first_fact()
    prompts = checkpoint.examples(checkpoint.prompt)
    mean = checkpoint.read(prompts, layer=0, token=prompts[0].alias[-1]).mean(0)

    def blur(states, rows):
        """`states` is (example, token, hidden), and `rows` says which of `facts` they are."""
        states = states.clone()
        for example, row in enumerate(rows):
            states[example, facts[row].alias] = states.new_tensor(mean)
        return states

    return {
        "plain": checkpoint.score(facts).answer_log_prob,
        "blurred": checkpoint.score(facts, hooks={0: blur}).answer_log_prob,
    }


def analyse(prober, cache, answers):
    exposures, cohorts = cache.values("exposures"), cache.cohorts
    return recency.Result(
        {
            "cost": intervals.mean(answers["plain"] - answers["blurred"]),
            "exposures": {name: exposures[cohorts == name].mean() for name in np.unique(cohorts)},
        }
    )


STUDY = recency.Study(
    question="Do the answers depend on the alias?",
    checkpoints={
        "replayed": {
            "parent": "d1",
            "partition": 2,
            "cohorts": [1, 2],
            "repeats": {"D2": 3},
            "lr": 1e-4,
            "epochs": 1,
        }
    },
    needs={"cache": "replayed", "answers": recency.Measurement(measure, "replayed")},
    analyse=analyse,
    claims=[recency.Claim("Blurring the alias costs log probability (nats)", "cost", null=0)],
)
