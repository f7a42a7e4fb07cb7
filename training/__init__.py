"""Rebuilds the weights of the learned presets. See docs/training.md."""
