"""Estimators that work on one block of unit-variance noise."""
