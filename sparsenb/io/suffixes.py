"""The formats that can be written, each with its suffixes, the usual one first."""

FORMATS = {
    "tiff": (".tif", ".tiff", ".btf"),
    "imagej": (".tif",),
    "ome-tiff": (".ome.tif",),
    "geotiff": (".tif",),
    "cog": (".tif",),
    "ome-zarr-0.5": (".ome.zarr",),
    "ome-zarr-0.4": (".ome.zarr",),
    "zarr": (".zarr",),
    "netcdf": (".nc", ".nc4"),
    "hdf5": (".h5", ".hdf5"),
    "mrc": (".mrc", ".mrcs", ".map", ".rec", ".st"),
    "png": (".png",),
    "npy": (".npy",),
}
