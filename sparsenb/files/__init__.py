"""From file to file, one task per tile."""

from sparsenb.files.api import denoise_file, denoise_files

__all__ = ["denoise_file", "denoise_files"]
