"""One training step: ours against transformers' model and Adafactor on padded batches."""

import copy
from collections.abc import Iterable
from statistics import median

import torch
import transformers
from common import DEVICE, Workload, finish, parser, timed, workload

from recency.corpus.encoding import Example
from recency.models.precision import autocast
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.seeds import stream
from recency.training.compact import compacted
from recency.training.samples import encode_samples
from recency.training.step import Stepper, make_optimizer

WARM_UP = 3


class Plain:
    """The same softmax, learning rates and clipping, with logits at every padded position."""

    def __init__(self, work: Workload, width: int | None) -> None:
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
        with autocast(DEVICE):
            hidden = self.model.base_model(ids.clamp(min=0), attention_mask=mask, use_cache=False)[
                0
            ]
            logits = (hidden[:, :-1] @ head.T).flatten(0, 1).float()
        loss = torch.nn.functional.cross_entropy(logits, targets.where(mask, -100)[:, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return loss.detach()


def disagreement(work: Workload, batch: list[Example]) -> dict[str, float]:
    """Relative errors of one step from the same weights.

    Later steps are not compared: the small preset amplifies rounding so fast that two plain runs
    with different padding part ways within three.
    """
    plain, model = Plain(work, None), copy.deepcopy(work.model).train()
    expected = plain.step(batch)
    with compacted(model, work.vocabulary) as compact:
        optimizer = make_optimizer(model, work.recipe.train, compact.full_rows)
        loss = Stepper(Runner(model, work.vocabulary), optimizer, ProcessGroup(DEVICE)).step(
            batch, work.recipe.train.lr
        )
        pairs = zip(model.parameters(), plain.model.parameters(), strict=True)
        gradient = relative(
            (a.grad, b.grad[work.vocabulary] if a in compact.full_rows else b.grad)
            for a, b in pairs
        )
    triples = zip(
        model.parameters(), plain.model.parameters(), work.model.parameters(), strict=True
    )
    update = relative((a - start, b - start) for a, b, start in triples)
    return {"loss": relative([(loss, expected)]), "gradient": gradient, "update": update}


@torch.no_grad()
def relative(pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> float:
    error, size = torch.tensor([((a - b).norm(), b.norm()) for a, b in pairs]).norm(dim=0)
    return float(error / size)


def main() -> None:
    options = parser(__doc__).parse_args()
    work = workload(options)
    train = work.recipe.train
    examples = encode_samples(work.corpus, work.tokenizer, work.corpus.trained(), 2).examples
    order = stream(0).choice(len(examples), (WARM_UP + 10, train.batch_size))
    batches = [[examples[row] for row in rows] for rows in order]
    errors = disagreement(work, batches[0])
    plains = {"padded_to_56": Plain(work, 56), "padded_to_longest": Plain(work, None)}
    times: dict[str, list[float]] = {name: [] for name in ("ours", *plains)}
    with compacted(work.model.train(), work.vocabulary) as compact:
        optimizer = make_optimizer(work.model, train, compact.full_rows)
        ours = Stepper(Runner(work.model, work.vocabulary), optimizer, ProcessGroup(DEVICE))
        for batch in batches:  # in turns, so that a busy moment slows all three alike
            times["ours"].append(timed(ours.step, batch, train.lr)[0])
            for name, plain in plains.items():
                times[name].append(timed(plain.step, batch)[0])
    medians = {name: median(values[WARM_UP:]) for name, values in times.items()}
    tolerance = 0.1 if DEVICE.type == "cuda" else 0.01  # bf16 keeps three digits
    finish(options.size, medians, max(errors.values()) < tolerance, relative_errors=errors)


if __name__ == "__main__":
    main()
