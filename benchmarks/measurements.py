"""The measurement `context` against running each whole prompt again for every sampled token.

It times that and `readers` in the recipe's precision and in float32, and compares their entropies.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from common import finish, parser, summary, timed, workload

from recency.measurements import context, readers
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.loading import load_model
from recency.models.runner import Runner


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--checkpoint", type=Path, help="Trained weights for that size's model.")
    options = arguments.parse_args()
    work = workload(options.size, options.entities)
    model = (
        load_model(options.checkpoint).to(work.model.device) if options.checkpoint else work.model
    )
    runner = Runner(model, work.vocabulary)
    loaded = LoadedCheckpoint(lambda: runner, work.tokenizer, work.corpus)
    as_trained = replace(loaded, precision=work.recipe.train.precision)
    exact_seconds, exact = timed(readers.measure, loaded, 0)
    own_seconds, own = timed(readers.measure, as_trained, 0)
    error = (own["answer_entropy"] - exact["answer_entropy"])[:, 1]
    read = {
        "seconds": round(own_seconds, 2),
        "float32_seconds": round(exact_seconds, 2),
        "entropy_error_over_spread": float(error.std() / exact["answer_entropy"][:, 1].std()),
    }
    ours, fast = timed(context.measure, as_trained, 0)
    float32, found = timed(context.measure, loaded, 0)
    runner.extend = lambda sequences, _: runner.run(sequences)
    theirs, wanted = timed(context.measure, loaded, 0)
    same = np.isclose(found["forward"], wanted["forward"], rtol=1e-3).all(1).mean()
    # Rounding can change a draw, so its error is set beside that of drawing again.
    again = context.measure(as_trained, 1)
    rounding, sampling = (
        (fast["forward"] - other["forward"])[:, 0].std() for other in (wanted, again)
    )
    seconds = {"ours": ours, "whole_prompts": theirs}
    more = {"float32_seconds": round(float32, 2), "rounding_over_sampling": rounding / sampling}
    agrees = same > 0.95 and rounding < sampling
    finish(summary(work.size, seconds, agrees, same_share=same, readers=read, **more))


if __name__ == "__main__":
    main()
