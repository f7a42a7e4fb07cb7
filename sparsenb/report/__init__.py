"""One self-contained page that shows what denoising did to an image."""

from sparsenb.report.page import write_report

__all__ = ["write_report"]
