"""What a report is about: an image, and the pixels that were or would be made of it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparsenb.engine.plan import ReadWindow
from sparsenb.files.preview import Comparison, Preview
from sparsenb.geometry.tiling import Window


@dataclass(frozen=True)
class Result:
    """Without `read_written`, there is no file, and the pixels are computed as they are needed."""

    preview: Preview
    read_written: ReadWindow | None = None
    written_dtype: np.dtype | None = None
    is_of_complex: bool = False
    options: dict[str, Any] = field(default_factory=dict)  # of the run, beyond its job's settings

    @property
    def dtype(self) -> np.dtype:
        return self.preview.job.result_dtype if self.written_dtype is None else self.written_dtype

    def compare(self, core: Window) -> Comparison:
        preview = self.preview
        if self.read_written is None:
            return preview.compare(preview.plan, core)
        noisy, marks = preview.marked(preview.plan, core)
        with np.errstate(over="ignore"):
            return Comparison(noisy, self.read_written(core).astype(noisy.dtype), marks)
