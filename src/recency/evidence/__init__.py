"""Compute the intervals and verdicts that studies, audits, comparisons and the report share."""
