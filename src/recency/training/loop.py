"""Run the epochs of one checkpoint, and save the state after each."""

import math
import sys
from collections.abc import Callable, Sequence

import torch

from recency.corpus.encoding import Example
from recency.corpus.schedule import Schedule
from recency.plumbing.errors import RecencyError
from recency.plumbing.progress import progress as progress_bar
from recency.plumbing.seeds import stream
from recency.training.curves import Curves
from recency.training.replay import replayed
from recency.training.resume import Saved
from recency.training.step import Stepper

_CHECK_EVERY = 20  # steps; reading a loss makes the host wait for the GPU


def train_epochs(
    name: str,
    schedule: Schedule,
    examples: Sequence[Example],
    stepper: Stepper,
    saved: Saved,
    evaluate: Callable[[int], Curves],
) -> tuple[Curves, int]:
    """Train through a schedule, from the last saved epoch if there is one.

    Args:
        name: The checkpoint's name, for the progress bar and messages.
        schedule: The batches and the learning rates.
        examples: The schedule's samples, tokenised.
        stepper: The model and its optimizer.
        saved: Where the state is kept after each epoch.
        evaluate: Takes the number of steps done. It is called before the first, after each epoch,
            and at the schedule's `tracked_steps`.

    Returns:
        Everything that `evaluate` returned, before a resumption too, and the number of epochs
        that were replayed from a CUDA graph.
    """
    model, processes = stepper.runner.model, stepper.processes
    progress = saved.load(stepper.optimizer, schedule.row.epochs)
    processes.wait()
    if progress is None:
        progress = {"epoch": 0, "curves": evaluate(0) if saved.writes else []}
    elif processes.leads:
        print(f"Resuming {name} after epoch {progress['epoch']}.", file=sys.stderr)
    step = progress["epoch"] * schedule.steps_per_epoch
    with progress_bar(
        None, name if processes.leads else None, total=schedule.steps, initial=step
    ) as bar:
        for epoch in range(progress["epoch"], schedule.row.epochs):
            dropout = stream(schedule.seed, "dropout", schedule.first_step, epoch, processes.rank)
            torch.manual_seed(int(dropout.integers(2**63)))
            batches = [[examples[i] for i in batch] for batch in schedule.batches(epoch)]
            end, curves = step + len(batches), progress["curves"]
            for stop in (*(at for at in schedule.tracked_steps if step < at < end), end):
                model.train()
                # Tracking moves the embeddings in memory, so no graph may outlast it.
                with replayed(stepper, batches) as has_graph:
                    while step < stop:
                        loss = stepper.step(batches[step - end], schedule.lr(step))
                        if step % _CHECK_EVERY == 0:
                            bar.set_postfix(loss=_finite(loss.item(), name, step), refresh=False)
                        step += 1
                        bar.update()
                model.eval()
                _finite(torch.nn.utils.get_total_norm(stepper.weights).item(), name, step)
                curves = curves + (evaluate(step) if saved.writes else [])
            if saved.writes:
                _finite(sum(point["value"] for point in curves), name, step)
                graphs = progress.get("graphs", 0) + has_graph
                progress = {"epoch": epoch + 1, "curves": curves, "graphs": graphs}
                saved.save(stepper.optimizer, progress)
    return progress["curves"], progress.get("graphs", 0)


def _finite(value: float, name: str, step: int) -> float:
    if not math.isfinite(value):
        raise RecencyError(
            f"Training {name} diverged by step {step}: the loss or a weight is not finite. Lower "
            "train.lr."
        )
    return value
