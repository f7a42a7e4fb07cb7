"""The presets: a trained cascade of shrinkage stages."""
