"""Runs a job on each kind of array."""
