"""One training step: ours against transformers' model and Adafactor on padded batches."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from common import DEVICE, Workload, finish, parser, summary, timed, workload

from recency.corpus.encoding import Example
from recency.corpus.samples import encode_samples
from recency.models.anatomy import Model
from recency.models.precision import autocast, uses_bf16
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.plumbing.seeds import stream
from recency.training.compact import compacted
from recency.training.compiling import compiled
from recency.training.replay import replayed
from recency.training.step import Stepper, make_optimizer

WARM_UP = 2
# A CPU's steps are timed in turns, so that a busy moment slows all alike. A GPU holds just one.
IN_TURNS = DEVICE.type == "cpu"
COMPARED = 32  # samples at the paper's size, where the plain step on a whole batch needs over 24 GB


def release() -> None:
    """Give a GPU back the memory of models that are no longer used."""
    if not IN_TURNS:
        gc.collect()
        torch.cuda.empty_cache()


class Plain:
    """The same softmax, learning rates and clipping, with logits at every padded position."""

    def __init__(self, work: Workload, width: int | None, precision: str = "auto") -> None:
        self.precision = precision
        self.model, self.width, train = work.copy().train(), width, work.recipe.train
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
def ours(work: Workload, model: Model, precision: str = "auto") -> Iterator[Stepper]:
    with compacted(model, work.vocabulary) as compact:
        optimizer = make_optimizer(model, work.recipe.train, compact.full_rows)
        runner = Runner(model, work.vocabulary)
        yield Stepper(runner, optimizer, ProcessGroup(DEVICE), precision=precision)


def batches_of(work: Workload, count: int, seed: int = 0) -> list[list[Example]]:
    examples = encode_samples(work.corpus, work.tokenizer, work.corpus.trained(), 2).examples
    order = stream(seed).choice(len(examples), (count, work.recipe.train.batch_size))
    return [[examples[row] for row in rows] for rows in order]


def disagreement(work: Workload, batch: list[Example], precision: str = "auto") -> dict[str, Any]:
    """Return the relative errors of one step from the same weights, compared on the host.

    Later steps are not compared: the small preset amplifies rounding so fast that two plain runs
    with different padding part ways within three.
    """
    batch = batch[:COMPARED] if work.size == "paper" else batch
    plain = Plain(work, None, precision)
    expected = plain.step(batch)
    weights = [weight.detach().cpu() for weight in plain.model.parameters()]
    gradients = [weight.grad.cpu() for weight in plain.model.parameters()]
    del plain
    release()
    with ours(work, (model := work.copy()).train(), precision) as stepper:
        loss, packed = stepper.step(batch, work.recipe.train.lr), stepper.runner.packed
        pairs = zip(model.parameters(), gradients, strict=True)
        gradient = relative(
            (a.grad.cpu(), b if a.shape == b.shape else b[work.vocabulary]) for a, b in pairs
        )
    triples = zip(model.parameters(), weights, work.model.parameters(), strict=True)
    update = relative((a.cpu() - start.cpu(), b - start.cpu()) for a, b, start in triples)
    errors = {"loss": relative([(loss, expected)]), "gradient": gradient, "update": update}
    tolerance = 0.1 if uses_bf16(DEVICE, precision) else 0.01  # bf16 keeps three digits
    agree = packed and all(error < tolerance for error in errors.values())
    return {"agree": agree, "packed": packed, "relative_errors": errors}


@torch.no_grad()
def relative(pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> float:
    error, size = torch.tensor([((a - b).norm(), b.norm()) for a, b in pairs]).norm(dim=0)
    return float(error / size)


def measure(work: Workload, steps: int = 10, compiling: bool = False) -> dict[str, Any]:
    """Time our step and the baselines. Those that do not fit on a GPU are named in `skipped`.

    With `compiling`, ours is compiled. Our eager step, which is neither compiled nor replayed from
    a CUDA graph, is one more baseline wherever ours may be either.
    """
    batches, lr = batches_of(work, WARM_UP + steps), work.recipe.train.lr
    precision = work.recipe.train.precision
    result = disagreement(work, batches[0], precision)
    # Padded to 56, SmolLM2's plain step needs more memory than most CPU machines have.
    widths = {"padded_to_56": 56} if work.size not in ("smollm2", "paper-cpu") else {}
    widths["padded_to_longest"] = None
    names = ["ours", *widths, "eager"] if compiling or DEVICE.type == "cuda" else ["ours", *widths]

    def prepare(name: str, stack: ExitStack) -> Callable[[list[Example]], torch.Tensor]:
        if name in widths:
            return Plain(work, widths[name], precision).step
        stepper = stack.enter_context(ours(work, work.copy(), precision))
        if compiling and name == "ours":
            context = compiled(stepper, batches[0])
            result["seconds_to_compile"], result["compiled"] = timed(stack.enter_context, context)
            result["agree"] &= result["compiled"]
        stepper.runner.model.train()
        if name == "ours":
            result["replayed"] = stack.enter_context(replayed(stepper, batches))
        return partial(stepper.step, lr=lr)

    def medians(group: list[str]) -> dict[str, float]:
        release()
        with ExitStack() as stack:
            runs = [prepare(name, stack) for name in group]
            times = [[timed(run, batch)[0] for run in runs] for batch in batches]
        return dict(zip(group, np.median(times[WARM_UP:], axis=0).tolist(), strict=True))

    seconds, skipped = {}, []
    for group in [names] if IN_TURNS else [[name] for name in names]:
        try:
            seconds |= medians(group)
        except torch.OutOfMemoryError:
            if "ours" in group:
                raise
            skipped += group
    line = summary(work.size, seconds, skipped=skipped, **result)
    return line | {"speedup": line["speedups"].get(names[1])}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--steps", type=int, default=10)
    arguments.add_argument("--compile", action="store_true", help="As compute.compile does.")
    options = arguments.parse_args()
    work = workload(options.size, options.entities)
    work.model.cpu()
    finish(measure(work, options.steps, options.compile))


if __name__ == "__main__":
    main()
