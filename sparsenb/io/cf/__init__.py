"""Datasets as xarray stores them: NetCDF, and Zarr with named dimensions. Importing these imports xarray."""
