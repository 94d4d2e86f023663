"""Add the recency direction to the residual stream, or erase the cohort from it.

Edits change the output of the paper's fixed layer at a few sites: each of the alias's tokens, the
token that closes the alias, and the prompt's last token. Directions and erasers are never fitted on
the entities that are scored.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from concept_erasure import LeaceFitter
from torch import Tensor

from recency.corpus.encoding import Example
from recency.measurements.arrays import Arrays
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.anatomy import blocks
from recency.models.runner import Edits
from recency.models.scoring import BATCH, Steer
from recency.plumbing.progress import progress
from recency.plumbing.seeds import stream
from recency.settings.layers import fixed_layer

STRENGTHS = (-4.0, -1.0, 1.0, 4.0)  # 1 is the distance between the cohorts' means
RANDOM_DIRECTIONS = 8

Change = Callable[[Tensor], Tensor]  # maps (example, site, hidden) states to new ones
Outcomes = Callable[[Steer | None], Arrays]


def recency_directions(loaded: LoadedCheckpoint, late: np.ndarray, seed: int) -> list[Tensor]:
    """Compute the direction from the early cohort's mean activation to the late cohort's.

    The means are taken at the probe prompt's last token, over the entities that are not held out.

    Args:
        loaded: The checkpoint whose activations are averaged.
        late: Whether each entity is in the cohort that was trained later, (entity,).
        seed: The seed of the random directions.

    Returns:
        A list of (hidden,) vectors. The first is the recency direction, and the others are
        `RANDOM_DIRECTIONS` random controls of the same length.
    """
    fitted_on = ~loaded.held_out
    counts = np.bincount(late[fitted_on])
    shares = torch.tensor([-1 / counts[0], 1 / counts[1]], device=loaded.runner.device).float()
    states = Editor(loaded, late, []).states(loaded.examples(loaded.prompt))
    direction = torch.stack([shares[y] @ x[:, -1] for x, y in states]).sum(0)
    noise = stream(seed, "directions").standard_normal((RANDOM_DIRECTIONS, len(direction)))
    units = torch.nn.functional.normalize(torch.tensor(noise).to(direction), dim=1)
    return [direction, *(units * direction.norm())]


class Editor:
    """A tool that steers and erases a checkpoint's activations, and records what changes.

    Args:
        loaded: The checkpoint to edit.
        late: Whether each entity is in the cohort that was trained later, (entity,).
        directions: The real direction and then its random controls, each (hidden,).
        fitted_on: A mask of the entities that erasers are fitted on, (entity,). By default these
            are all that are not held out.
    """

    def __init__(
        self,
        loaded: LoadedCheckpoint,
        late: np.ndarray,
        directions: Sequence[Tensor],
        fitted_on: np.ndarray | None = None,
    ) -> None:
        self._loaded, self._late, self.directions = loaded, late, directions
        self._fitted_on = ~loaded.held_out if fitted_on is None else fitted_on
        self._layer = fixed_layer(len(blocks(loaded.runner.model)))
        self._alias_tokens = len(loaded.examples(loaded.prompt)[0].alias)

    def sweep(self, outcomes: Outcomes, examples: Sequence[Example]) -> Arrays:
        """Measure outcomes with no edit, under each strength of steering, and under erasure.

        Args:
            outcomes: A function that runs the model under a steer, or under None for no edit, and
                returns an (entity,) array for each outcome's name.
            examples: One example for each entity of the corpus, from which the erasers are fitted.

        Returns:
            The array `strengths`, and three for each outcome: `<name>_plain` is (entity,),
            `<name>_steered` is (direction, strength, entity) and `<name>_erased` is
            (direction, entity). Direction 0 is the real edit, and the others are its controls.
        """
        erase = self.eraser(examples)
        shifts = [partial(torch.add, other=s * d) for d in self.directions for s in STRENGTHS]
        erasures = [erase, *(partial(_displace, erase, d / d.norm()) for d in self.directions[1:])]
        runs = [outcomes(self.steer(c)) for c in progress([*shifts, *erasures], "edits")]
        arrays = {"strengths": np.array(STRENGTHS)}
        for name, plain in outcomes(None).items():
            steered, erased = np.split(np.array([run[name] for run in runs], float), [len(shifts)])
            arrays[f"{name}_plain"], arrays[f"{name}_erased"] = plain.astype(float), erased
            arrays[f"{name}_steered"] = steered.reshape(len(self.directions), len(STRENGTHS), -1)
        return arrays

    def eraser(self, examples: Sequence[Example]) -> Change:
        """Fit a LEACE eraser of the cohort at each site, and return a change that applies them.

        On the states that it was fitted on, no linear probe at a site then beats a constant.
        """
        fitters: list[LeaceFitter] = []
        for states, late in self.states(examples):
            kind = {"device": states.device, "dtype": torch.float64}
            fitters = fitters or [LeaceFitter(states.shape[2], 1, **kind) for _ in states[0]]
            for fitter, site in zip(fitters, states.unbind(1), strict=True):
                fitter.update(site.double(), late.double())
        erasers = [fitter.eraser for fitter in fitters]
        return lambda states: torch.stack(
            [erase(site.double()) for erase, site in zip(erasers, states.unbind(1), strict=True)], 1
        ).to(states)

    def steer(self, change: Change) -> Steer:
        """Wrap `change` as a steer for `score`, which applies it at each example's sites."""

        def edits(batch: Sequence[Example]) -> Edits:
            def edit(paths: Tensor, states: Tensor) -> Tensor:
                rows = self._rows(paths, batch)
                return states.index_put((rows,), change(states[rows]))

            return {self._layer: edit}

        return edits

    def _rows(self, paths: Tensor, batch: Sequence[Example]) -> Tensor:
        width = self._alias_tokens
        sites = [[*range(e.alias.stop - width, e.alias.stop + 1), e.answer - 1] for e in batch]
        return paths.gather(1, torch.tensor(sites, device=paths.device))

    def states(self, examples: Sequence[Example]) -> Iterator[tuple[Tensor, Tensor]]:
        """Run the prompts of the entities that erasers are fitted on, a batch at a time.

        Args:
            examples: One example for each entity of the corpus.

        Yields:
            The batch's states at the edited layer, (entity, site, hidden), and its cohorts,
            (entity,), with 1 for the later one.
        """
        runner, fitted = self._loaded.runner, np.flatnonzero(self._fitted_on)
        for entities in np.split(fitted, range(BATCH, len(fitted), BATCH)):
            batch = [examples[entity] for entity in entities]
            with torch.no_grad():
                done = runner.run([e.tokens[: e.answer] for e in batch], [self._layer])
            states = done.blocks[self._layer][self._rows(done.paths, batch)]
            yield states, runner.tensor(self._late[entities].astype(int).tolist())


def _displace(erase: Change, unit: Tensor, states: Tensor) -> Tensor:
    """Move each activation as far as erasing would but along `unit`, as a control for erasure."""
    distance = (erase(states) - states).norm(dim=-1, keepdim=True)
    return states + distance * unit
