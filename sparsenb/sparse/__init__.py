"""Shrinkage and the Lasso, on any signals."""
