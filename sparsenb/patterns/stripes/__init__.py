"""Shadows and curtains along an axis, which multiply the scene. In these modules they always run along Y."""
