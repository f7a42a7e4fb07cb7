"""Offsets of whole rows and columns: `measuring` finds them in a sample, and `removal` takes them out.

The others speak of columns, with the offsets' standard deviation as their unit. Rows are the columns
of a transposed plane.
"""
