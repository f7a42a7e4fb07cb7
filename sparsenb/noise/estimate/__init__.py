"""Estimates a band's noise from a bounded sample.

The flattest blocks of an image bound its noise from above. Three small networks, trained on simulated
instruments, judge how much of that bound is noise: at each frequency, at each brightness, and in each region.
"""
