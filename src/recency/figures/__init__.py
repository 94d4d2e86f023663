"""Draw the figures and panels that several studies, audits and notebooks share."""
