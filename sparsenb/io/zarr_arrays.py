from sparsenb.io.zarr_store import is_zarr as is_zarr
