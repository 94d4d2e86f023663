"""Add the recency direction to the residual stream, or erase the cohort from it.

Edits happen at the paper's fixed layer, at the alias's tokens, the one that closes it, and the
prompt's last. Directions and erasers are never fitted on the entities that are scored.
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
from recency.recipe.layers import fixed_layer

STRENGTHS = (-4.0, -1.0, 1.0, 4.0)  # 1 is the distance between the cohorts' means
RANDOM_DIRECTIONS = 8

Change = Callable[[Tensor], Tensor]  # (example, site, hidden), to the same
Outcomes = Callable[[Steer | None], Arrays]


def recency_directions(loaded: LoadedCheckpoint, late: np.ndarray, seed: int) -> list[Tensor]:
    """(hidden,) vectors: the late mean less the early one, then random ones of its length.

    `late` is (entity,). The means are at the probe prompt's last token, without held-out entities.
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
    """Edits `loaded` along `directions`. Erasers are fitted on the entities `fitted_on`.

    `late` and `fitted_on` are (entity,); by default the latter is all that are not held out.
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
        """Each outcome plain, steered (direction, strength, entity) and erased (direction, entity).

        Direction 0 is the real one. Erasers are fitted on `examples`, one for each entity.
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
        """LEACE at each site: afterwards no linear probe there beats a constant."""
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
        """Edits that apply `change` to the (row, hidden) states at each example's anchors."""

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
        """In batches, the fitting entities' (entity, site, hidden) states and their cohorts."""
        runner, fitted = self._loaded.runner, np.flatnonzero(self._fitted_on)
        for entities in np.split(fitted, range(BATCH, len(fitted), BATCH)):
            batch = [examples[entity] for entity in entities]
            with torch.no_grad():
                done = runner.run([e.tokens[: e.answer] for e in batch], [self._layer])
            states = done.blocks[self._layer][self._rows(done.paths, batch)]
            yield states, runner.tensor(self._late[entities].astype(int).tolist())


def _displace(erase: Change, unit: Tensor, states: Tensor) -> Tensor:
    """Erasure's control: move each activation as far as erasing would, along `unit` instead."""
    distance = (erase(states) - states).norm(dim=-1, keepdim=True)
    return states + distance * unit
