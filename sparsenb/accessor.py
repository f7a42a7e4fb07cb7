"""`.sparsenb` on xarray's DataArray, Dataset and DataTree."""

from typing import Any

import xarray as xr


@xr.register_dataarray_accessor("sparsenb")
@xr.register_dataset_accessor("sparsenb")
@xr.register_datatree_accessor("sparsenb")
class Accessor:
    """The package's calls as methods. Each imports what it needs, so that registering costs nothing."""

    def __init__(self, data: xr.DataArray | xr.Dataset | xr.DataTree) -> None:
        self._data = data

    def denoise(self, **options: Any) -> Any:
        """See `sparsenb.denoise`."""
        from sparsenb.api import denoise

        return denoise(self._data, **options)

    def estimate_noise(self, **options: Any) -> Any:
        """See `sparsenb.estimate_noise`."""
        from sparsenb.api import estimate_noise

        return estimate_noise(self._data, **options)

    def explore(self, **options: Any) -> Any:
        """See `sparsenb.viewer.explore`."""
        from sparsenb.viewer import explore

        return explore(self._data, **options)
