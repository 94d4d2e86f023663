"""Draw unique aliases that all take the same number of tokens in every probe prompt."""

import re
import string
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from recency.corpus.encoding import encode
from recency.corpus.templates import PROMPTS
from recency.plumbing.errors import RecencyError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_WORD_POOL = 14_000
_ROUND = 2000
_FEWEST_PER_ROUND = 4

_TRAITS = """
prickly sleepy nimble grumpy gentle clumsy brave quiet restless cheerful gloomy dusty shaggy
slender stubborn curious timid rowdy jolly frosty wobbly sturdy crafty dizzy lanky fluffy bashful
hasty mellow thirsty hungry muddy polite proud rusty scruffy silky sneaky solemn speedy spotted
stormy tidy tiny wary weary wily witty zesty ancient anxious bold breezy bumpy calm chatty cosy
dainty dapper drowsy eager earnest faithful fierce frisky fussy giddy glossy graceful gruff hardy
hoarse humble idle keen lively lofty lonely loyal lucky merry mighty modest noble noisy peppy
placid plucky plump quirky ragged rugged sly smug snug sober spry stern sulky swift
""".split()
_COLOURS = """
cyan amber crimson teal olive ivory indigo scarlet violet ochre maroon beige azure coral golden
silver bronze copper jade lilac magenta mauve navy pink purple russet saffron sepia tan turquoise
umber white yellow green grey black blue brown orange red
""".split()
_ANIMALS = """
mouse otter badger heron lynx newt walrus beetle falcon gecko hare ibis jackal koala lemur marmot
ocelot panda quail raven salmon tapir urchin viper weasel yak zebra alpaca bison camel dingo eagle
ferret gibbon hornet iguana jaguar kestrel lobster mole narwhal oyster parrot rabbit seal toad
vulture wombat antelope beaver cobra donkey egret finch goose hedgehog impala kitten llama magpie
moose octopus pelican pigeon puffin raccoon robin shrimp sparrow spider squid stork swan tiger
trout turtle whale wolf wren bat bear crab crane crow deer dove duck fox frog goat hawk horse lamb
lion moth mule owl pony sheep snail
""".split()


def make_aliases(
    tokenizer: "PreTrainedTokenizerBase",
    style: str,
    tokens: int,
    count: int,
    rng: np.random.Generator,
) -> list[str]:
    """Draw random aliases until enough of them fit, so that no entity is lost to a filter.

    An alias fits if, in every probe prompt, it takes exactly `tokens` tokens and leaves the tokens
    around it as the other aliases do.

    Args:
        tokenizer: The tokenizer of the model that will be trained.
        style: "letters" for strings of random letters, "phrases" for a trait, a colour and an
            animal, or "words" for words of the tokenizer's vocabulary.
        tokens: The number of tokens in each alias.
        count: The number of aliases to return.
        rng: The source of the random draws.
    """
    pools, joint = _pools(tokenizer, style, tokens)
    unique: dict[str, None] = {}
    frames: dict[str, tuple[list[int], list[int]]] = {}
    while len(unique) < count:
        columns = [np.array(pool)[rng.integers(len(pool), size=_ROUND)] for pool in pools]
        drawn = dict.fromkeys(map(joint.join, zip(*columns, strict=True)))
        fitting = [alias for alias in drawn if alias not in unique]
        for prompt in PROMPTS.values():
            examples = zip(fitting, encode(tokenizer, prompt, fitting), strict=True)
            fitting = []
            for alias, example in examples:
                if example.clean and len(example.alias) == tokens:
                    frame = (
                        example.tokens[: example.alias.start],
                        example.tokens[example.alias.stop :],
                    )
                    if frames.setdefault(prompt, frame) == frame:
                        fitting.append(alias)
        unique |= dict.fromkeys(fitting)
        if len(fitting) < _FEWEST_PER_ROUND and len(unique) < count:
            raise RecencyError(
                f"This tokenizer gives too few {style} aliases of {tokens} tokens ({len(unique):,} "
                f"of {count:,}). Change data.alias_tokens or data.aliases, or lower data.entities."
            )
    return list(unique)[:count]


def _pools(
    tokenizer: "PreTrainedTokenizerBase", style: str, tokens: int
) -> tuple[list[Sequence[str]], str]:
    """Return the choices for each part of an alias, and the text that joins the parts."""
    if style == "letters":
        return [list(string.ascii_lowercase)] * round(tokens * 5 / 3), ""
    if style == "phrases":
        return [_TRAITS, _COLOURS, _ANIMALS], " "
    vocabulary = sorted(tokenizer.get_vocab().items(), key=lambda item: item[1])
    words = [text[1:] for text, _ in vocabulary if re.fullmatch("[Ġ▁][a-z]{3,}", text)]
    if not words:
        raise RecencyError("This tokenizer has no single-token words. Set data.aliases=letters.")
    return [words[:_WORD_POOL]] * tokens, " "
