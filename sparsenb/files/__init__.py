"""From file to file, one task per tile."""

from sparsenb.errors import MetadataWarning
from sparsenb.files.api import denoise_file, denoise_files
from sparsenb.files.calibration import calibrate

__all__ = ["MetadataWarning", "calibrate", "denoise_file", "denoise_files"]
