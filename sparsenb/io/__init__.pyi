from .lazy import open as open
