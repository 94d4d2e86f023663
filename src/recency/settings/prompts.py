"""Probe prompts by name, beside the paper's four. Add one here, and nothing reruns.

Aliases are not drawn to fit these, and the corpus softmax ignores them. So a text counts only in
the identity of a stage that asks it.
"""

MORE_PROMPTS = {
    "meaning": "What is the meaning of {alias}?",
    "refer": "To whom does {alias} refer?",
    "known": "Who is known as {alias}?",
}
