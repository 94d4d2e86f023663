"""One training step: ours against transformers' model and Adafactor on padded batches."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from common import DEVICE, Workload, finish, parser, summary, timed, workload

from recency.corpus.encoding import Example
from recency.corpus.samples import encode_samples
from recency.models.precision import autocast, uses_bf16
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.plumbing.seeds import stream
from recency.training.compact import compacted
from recency.training.compiling import compiled
from recency.training.step import Stepper, make_optimizer

WARM_UP = 2


class Plain:
    """The same softmax, learning rates and clipping, with logits at every padded position."""

    def __init__(self, work: Workload, width: int | None, precision: str = "auto") -> None:
        self.precision = precision
        self.model, self.width, train = copy.deepcopy(work.model).train(), width, work.recipe.train
        self.rows = work.vocabulary and torch.tensor(work.vocabulary, device=DEVICE)
        embedding = self.model.get_input_embeddings().weight
        groups = [
            {"params": [w for w in self.model.parameters() if w is not embedding]},
            {"params": [embedding], "lr": train.lr * train.embedding_lr_scale},
        ]
        self.optimizer = transformers.Adafactor(
            groups, train.lr, scale_parameter=False, relative_step=False
        )

    def step(self, batch: list[Example]) -> torch.Tensor:
        width = self.width or max(len(example.tokens) for example in batch)
        ids = torch.tensor(
            [e.tokens + [-1] * (width - len(e.tokens)) for e in batch], device=DEVICE
        )
        mask, head = ids >= 0, self.model.get_output_embeddings().weight
        targets = ids
        if self.rows is not None:
            head, targets = head[self.rows], torch.searchsorted(self.rows, ids)
        self.optimizer.zero_grad()
        with autocast(DEVICE, self.precision):
            hidden = self.model.base_model(ids.clamp(min=0), attention_mask=mask, use_cache=False)[
                0
            ]
            logits = (hidden[:, :-1] @ head.T).flatten(0, 1).float()
        loss = torch.nn.functional.cross_entropy(logits, targets.where(mask, -100)[:, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return loss.detach()


@contextmanager
def ours(work: Workload, model: Any, precision: str = "auto") -> Iterator[Stepper]:
    with compacted(model, work.vocabulary) as compact:
        optimizer = make_optimizer(model, work.recipe.train, compact.full_rows)
        runner = Runner(model, work.vocabulary)
        yield Stepper(runner, optimizer, ProcessGroup(DEVICE), precision=precision)


def batches_of(work: Workload, count: int) -> list[list[Example]]:
    examples = encode_samples(work.corpus, work.tokenizer, work.corpus.trained(), 2).examples
    order = stream(0).choice(len(examples), (count, work.recipe.train.batch_size))
    return [[examples[row] for row in rows] for rows in order]


def disagreement(work: Workload, batch: list[Example], precision: str = "auto") -> dict[str, Any]:
    """Relative errors of one step from the same weights.

    Later steps are not compared: the small preset amplifies rounding so fast that two plain runs
    with different padding part ways within three.
    """
    plain, model = Plain(work, None, precision), copy.deepcopy(work.model)
    expected = plain.step(batch)
    with ours(work, model.train(), precision) as stepper:
        loss, packed = stepper.step(batch, work.recipe.train.lr), stepper.runner.packed
        pairs = zip(model.parameters(), plain.model.parameters(), strict=True)
        gradient = relative(
            (a.grad, b.grad if a.shape == b.shape else b.grad[work.vocabulary]) for a, b in pairs
        )
    triples = zip(
        model.parameters(), plain.model.parameters(), work.model.parameters(), strict=True
    )
    update = relative((a - start, b - start) for a, b, start in triples)
    errors = {"loss": relative([(loss, expected)]), "gradient": gradient, "update": update}
    tolerance = 0.1 if uses_bf16(DEVICE, precision) else 0.01  # bf16 keeps three digits
    agree = packed and all(error < tolerance for error in errors.values())
    return {"agree": agree, "packed": packed, "relative_errors": errors}


@torch.no_grad()
def relative(pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> float:
    error, size = torch.tensor([((a - b).norm(), b.norm()) for a, b in pairs]).norm(dim=0)
    return float(error / size)


def measure(work: Workload, steps: int = 10, compiling: bool = False) -> dict[str, Any]:
    """With `compiling`, ours is compiled and our eager step is one more baseline."""
    batches, lr = batches_of(work, WARM_UP + steps), work.recipe.train.lr
    found = disagreement(work, batches[0])
    with ExitStack() as stack:
        steppers = [
            stack.enter_context(ours(work, copy.deepcopy(work.model))) for _ in range(1 + compiling)
        ]
        if compiling:
            context = compiled(steppers[0], batches[0])
            found["seconds_to_compile"], found["compiled"] = timed(stack.enter_context, context)
            found["agree"] &= found["compiled"]
        # Padded to 56, SmolLM2's plain step needs more memory than most CPU machines have.
        widths = {"longest": None} if work.size == "smollm2" else {"56": 56, "longest": None}
        runs = {
            "ours": partial(steppers[0].step, lr=lr),
            **{f"padded_to_{name}": Plain(work, width).step for name, width in widths.items()},
            **({"eager": partial(steppers[1].step, lr=lr)} if compiling else {}),
        }
        for stepper in steppers:
            stepper.runner.model.train()
        # In turns, so that a busy moment slows all alike.
        times = [[timed(run, batch)[0] for run in runs.values()] for batch in batches]
    medians = dict(zip(runs, np.median(times[WARM_UP:], axis=0).tolist(), strict=True))
    return summary(work.size, medians, **found)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--steps", type=int, default=10)
    arguments.add_argument("--compile", action="store_true", help="As compute.compile does.")
    options = arguments.parse_args()
    finish(measure(workload(options.size, options.entities), options.steps, options.compile))


if __name__ == "__main__":
    main()
