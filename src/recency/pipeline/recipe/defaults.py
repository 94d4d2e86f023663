"""Give the text of a params.yaml in which nothing has been set."""

import io
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import RoundTripRepresenter

from recency.pipeline import layout
from recency.settings.presets import presets
from recency.settings.schema import Recipe

_OPEN = ("checkpoints", "views", "questions")  # the keys under these are the user's own


class _SpellingNull(RoundTripRepresenter):
    """Writes `null`, where ruamel would write nothing."""


_SpellingNull.add_representer(
    type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
)


def default_params() -> str:
    """Return the template's params.yaml, with its comments and with every value at its default.

    In a checkout, the template is the checkout's own file, which `dvc exp run -S` edits.
    """
    yaml, text = YAML(), io.StringIO()
    yaml.Representer, yaml.width = _SpellingNull, 200
    params = yaml.load(layout.template() / layout.PARAMS)
    _clear(params)
    params["model"], params["seed"] = presets()[0].names[0], Recipe.model_fields["seed"].default
    # ruamel misplaces the comments of a list whose style changes, so the list goes in as text.
    params["studies"], studies = "STUDIES", ", ".join(Recipe.model_fields["studies"].default)
    params.ca.items.get("studies", [None] * 4)[3] = None
    yaml.dump(params, text)
    written = re.sub(r"STUDIES *(?=#)|STUDIES", f"[{studies}] ", text.getvalue(), count=1)
    for section in _OPEN[:2]:  # so that rows can be typed below it
        written = written.replace(f"\n{section}: null", f"\n{section}:")
    return written


def _clear(section: dict[str, Any]) -> None:
    for key, value in section.items():
        if isinstance(value, dict) and key not in _OPEN:
            _clear(value)
        else:
            section[key] = {} if key == "questions" else None
