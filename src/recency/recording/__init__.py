"""Record a training run for an audit. This package needs only torch, numpy and transformers."""
