"""One self-contained page that shows what denoising did to an image."""

from sparsenb.report.page import prepare_file_report, write_report

__all__ = ["prepare_file_report", "write_report"]
