"""Run the stages that the recipe stage listed in pipeline/pending.txt."""

from recency.pipeline.extending import extend as run

__all__ = ["run"]
