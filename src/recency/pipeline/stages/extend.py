"""Run the stages that the recipe stage listed in pipeline/pending.txt."""

from recency.pipeline.dvc.extending import extend as run

__all__ = ["run"]
