"""Copies share a group however many they are, and texts that only open alike do not."""

import numpy as np
import pytest

from recency.corpus.copies import Copies, copy_groups

RNG = np.random.default_rng(0)
WORDS = ["".join(letters) for letters in RNG.choice(list("abcdefghijklmnop"), (5000, 6))]


def prose(length):
    return " ".join(RNG.choice(WORDS, length))


OTHERS, FIRST, SECOND, THIRD = [prose(30) for _ in range(3600)], prose(15), prose(15), prose(15)
FORMS = {
    "a number first": lambda n: f"Ticket {n}: {FIRST} {SECOND}",
    "a number inside": lambda n: f"{FIRST} ticket INC-2024-{n:04} {SECOND}",
    "a number near the end": lambda n: f"{FIRST} {SECOND} ticket #{n}. Thank you.",
    "a number last": lambda n: f"{FIRST} {SECOND} ticket {n}",
    "several fields": lambda n: f"Dear {prose(2)}, {FIRST} {SECOND} {n} {THIRD} on {n % 28} May",
}


@pytest.mark.parametrize("count", [2, 36, 37, 38, 150, 1000])
@pytest.mark.parametrize("form", FORMS)
def test_forms_that_differ_in_their_fields_are_one_group(form, count):
    groups = copy_groups([*map(FORMS[form], range(count)), *OTHERS[count:]])
    assert len(set(groups[:count])) == 1 and len(set(groups)) == 3600 - count + 1


@pytest.mark.parametrize(
    "text",
    [
        lambda n: f"{FIRST} {SECOND} {THIRD} {prose(8)}",
        lambda n: f"{prose(8)} {FIRST} {SECOND} {THIRD}",
        lambda n: f"{FIRST} {SECOND} When was {prose(2)} born? In the {n % 5}th century.",
        lambda n: f"{FIRST} {SECOND} What is {n} plus {7 * n}? It is {8 * n}.",
    ],
)
def test_a_template_makes_no_copies(text):
    assert len(set(copy_groups([text(n) for n in range(100, 700)]))) == 600


def test_a_form_is_found_among_many_like_it():
    form = FORMS["a number inside"]
    copies = Copies([*map(form, range(100)), *OTHERS[:100]])
    assert copies.of(form(5555)) == set(copies.kinds[:100]) and not copies.of(OTHERS[200])


def test_the_work_does_not_grow_with_the_number_of_equal_texts(monkeypatch):
    asked, search = [], Copies.of
    monkeypatch.setattr(Copies, "of", lambda *given: asked.append(search(*given)) or asked[-1])
    groups = copy_groups([FIRST] * 9000 + OTHERS[:100])
    assert np.bincount(groups).tolist() == [9000] + [1] * 100 and sum(map(len, asked)) == 101
