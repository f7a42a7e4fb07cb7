"""From file to file, one task per tile."""

from sparsenb.errors import MetadataWarning
from sparsenb.files.api import denoise_file, denoise_files

__all__ = ["MetadataWarning", "denoise_file", "denoise_files"]
