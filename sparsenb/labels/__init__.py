"""What the labels of an array say: which arrays are images, and which pixels are missing.

Files and xarray objects both ask here, so that they agree. Nothing here imports xarray.
"""
