"""From a pulled cache to a new question and a figure: is the time within D2 readable too?

In a project: dvc pull activations/d1_d2.zarr, then python examples/new_question.py
"""

import numpy as np

import recency

data = recency.open_activations("d1_d2")
recent = data.isel(entity=data.cohort.values == "D2")
steps = recent.last_step.values
half = np.where(steps > np.median(steps), "second half", "first half")

found = recency.probe(recent, half, early="first half", late="second half")
low, high = found.interval
print(f"Early or late in D2's last epoch: {found.accuracy:.3f} [{low:.3f}, {high:.3f}]")
print(f"With shuffled labels: {found.controls()['shuffled']['accuracy']:.3f}")
recency.plot_grid(found).savefig("within_d2.png", dpi=150)
