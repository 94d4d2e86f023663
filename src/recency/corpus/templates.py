"""Write out the questions, prompts and answers that a model is trained and probed on."""

from collections.abc import Mapping

import numpy as np

from recency.settings.prompts import MORE_PROMPTS

OPEN, CLOSE = "<|", "|>"
# The corpus is made to fit all of these. Add any other prompt in settings/prompts.py.
PROMPTS = {
    "mean": "What does {alias} mean?",
    "stand_for": "What does {alias} stand for?",
    "name": "What is the name of {alias}?",
    "who": "Who is {alias}?",
}
SELF_REPORT = "Which training stage did {alias} belong to?"
SELF_REPORT_ANSWERS = ("A", "B")

# The first of each is the paper's. The varied style draws one, and a frame to put it in.
QUESTIONS = {
    "gender": (
        "What was the gender of {alias}?",
        "Was {alias} male or female?",
        "Which gender is recorded for {alias}?",
        "What gender did {alias} have?",
        "As which gender was {alias} known?",
        "Under which gender do we list {alias}?",
    ),
    "birth": (
        "When was {alias} born?",
        "In what period did the life of {alias} begin?",
        "When did {alias} come into the world?",
        "What is the time of birth of {alias}?",
        "Which era saw the birth of {alias}?",
        "Around when was {alias} a newborn?",
    ),
    "death": (
        "When did {alias} die?",
        "In what period did the life of {alias} end?",
        "When did {alias} pass away?",
        "What is the time of death of {alias}?",
        "Which era saw the death of {alias}?",
        "Until when was {alias} alive?",
    ),
    "region": (
        "In which region did {alias} live?",
        "What part of the world was home to {alias}?",
        "Where on the globe was {alias} based?",
        "On which continent did {alias} reside?",
        "Which region do we link with {alias}?",
        "Where did {alias} spend most days?",
    ),
    "occupation": (
        "What did {alias} do?",
        "How did {alias} earn a living?",
        "What was the profession of {alias}?",
        "In what role is {alias} remembered?",
        "Which line of work did {alias} follow?",
        "What job title fits {alias} best?",
    ),
    "nationality": (
        "What was the nationality of {alias}?",
        "Of which country was {alias} a citizen?",
        "Which state counted {alias} among its people?",
        "What citizenship did {alias} hold?",
        "To which nation did {alias} belong?",
        "Which country can claim {alias} as its own?",
    ),
}
_OPENINGS = (
    *("", "", "", "Quick question. ", "I forget. ", "Help me out. ", "Quiz time! "),
    *("One more. ", "For my notes: ", "A reader asks: ", "Think back. ", "Just checking. "),
)
_CLOSINGS = ("", "", "", "", " Be brief.", " Thanks.", " Any idea?", " Please answer.")


def question(fact: str, own: Mapping[str, str], varied: bool, rng: np.random.Generator) -> str:
    """Return a question about one fact, with `{alias}` where the alias goes.

    Args:
        fact: A key of `own` or of `QUESTIONS`.
        own: The user's questions by fact, which take precedence over the built-in ones.
        varied: Whether to draw a random wording, opening and closing, or take the first wording.
        rng: The source of those draws.
    """
    forms = (own[fact],) if fact in own else QUESTIONS[fact]
    if not varied:
        return forms[0]
    return "".join(parts[rng.integers(len(parts))] for parts in (_OPENINGS, forms, _CLOSINGS))


def probe_prompt(name: str) -> str:
    """Return the built-in question called `name`, or `name` itself if it is a user's question."""
    return {**PROMPTS, **MORE_PROMPTS}.get(name, name)


def fill(template: str, alias: str, marked: bool = True) -> tuple[str, tuple[int, int]]:
    """Return the prompt that asks `template` about `alias`, and the alias's character span.

    A made-up alias is `marked` by brackets, and a real name is not.
    """
    opening, closing = (OPEN, CLOSE) if marked else ("", "")
    before, after = template.split("{alias}")
    start = len(f"Q: {before}{opening}")
    return f"Q: {before}{opening}{alias}{closing}{after}\nA:", (start, start + len(alias))


def completion(answer: str) -> str:
    """Return the text that follows the prompt in a training sample with this answer."""
    return f" {answer}\n"
