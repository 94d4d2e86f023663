"""Make up entities whose answers are as skewed as those of CVDB's 16,000 most-read people.

The distributions aim at what was measured in CVDB: 21% are actors and 28% are from the US, there
are about 730 occupations with 6.2 bits of entropy and 480 nationalities, and birth years and
lifespans have the quantiles below.
"""

import numpy as np
import pandas as pd

from recency.corpus.eras import era

_BIRTH = {0: -2500, 0.005: -310, 0.02: 345, 0.05: 1235, 0.1: 1570, 0.2: 1810, 0.3: 1868}
_BIRTH |= {0.5: 1908, 0.7: 1926, 0.9: 1948, 0.98: 1973, 1: 2000}
_LIFESPAN = {0: 5, 0.02: 24, 0.1: 37, 0.3: 57, 0.5: 69, 0.7: 80, 0.9: 90, 1: 105}
_LAST_YEAR = 2018
_REGIONS = {"Europe": 0.502, "America": 0.343, "Asia": 0.131, "Africa": 0.017, "Oceania": 0.007}

_TRADES = """
actor politician writer singer poet painter monarch director composer journalist officer
philosopher novelist footballer physicist musician activist mathematician aristocrat lawyer dancer
historian chemist engineer architect priest explorer physician sculptor diplomat teacher inventor
pianist economist photographer banker boxer pilot biologist astronomer nurse judge merchant
designer translator sailor publisher botanist cyclist comedian soldier wrestler playwright
guitarist spy scholar farmer cook swimmer printer editor critic illustrator linguist surgeon
geologist monk athlete producer broadcaster collector weaver librarian
""".split()
_KINDS = """
court military village travelling naval amateur royal colonial radio
""".split()
_COUNTRIES = [
    name.replace("_", " ")
    for name in """
US France Germany United_Kingdom Japan Italy Russia India Spain Canada Sweden Poland Mexico China
Austria Netherlands Brazil Australia Argentina Ireland Hungary Denmark Greece Belgium Switzerland
Turkey Norway Portugal Egypt Iran Finland Romania Korea Israel Chile Cuba Ukraine Serbia Peru
Colombia Pakistan Bulgaria Croatia Indonesia Thailand Vietnam Nigeria Morocco Iceland Kenya Syria
Iraq Georgia Armenia Lithuania Estonia Ethiopia Ghana Nepal Bolivia
""".split()
]
_STATES = ["Kingdom", "Republic", "Duchy", "Empire", "Principality", "Union", "Commonwealth"]
_OCCUPATIONS = _TRADES + [f"{kind} {trade}" for kind in _KINDS for trade in _TRADES]
_NATIONALITIES = _COUNTRIES + [f"{state} of {name}" for state in _STATES for name in _COUNTRIES]


def generate(count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return a table of `count` made-up people, half of each gender.

    Its columns are `name`, `gender`, `birth`, `death`, `region`, `occupation` and `nationality`.
    """

    def quantiles(points: dict[float, int]) -> np.ndarray:
        return np.interp(rng.random(count), list(points), list(points.values())).astype(int)

    def zipf(values: list[str], exponent: float) -> np.ndarray:
        weights = np.arange(1, len(values) + 1) ** -exponent
        return rng.choice(values, count, p=weights / weights.sum())

    birth = quantiles(_BIRTH)
    death = np.minimum(birth + quantiles(_LIFESPAN), _LAST_YEAR)
    return pd.DataFrame(
        {
            "name": [f"entity {number + 1}" for number in range(count)],
            "gender": np.resize(["male", "female"], count),
            "birth": [era(year) for year in birth],
            "death": [era(year) for year in death],
            "region": rng.choice(list(_REGIONS), count, p=list(_REGIONS.values())),
            "occupation": zipf(_OCCUPATIONS, 1.16),
            "nationality": zipf(_NATIONALITIES, 1.27),
        }
    )
