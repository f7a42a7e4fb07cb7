"""From file to file, one task per tile."""

from sparsenb.files.api import denoise_file, denoise_files
from sparsenb.files.conversion import MetadataWarning

__all__ = ["MetadataWarning", "denoise_file", "denoise_files"]
