"""Estimates, intervals, controls and verdicts, for studies, audits, compare and the report."""
