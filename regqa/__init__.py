"""Medical image registration that knows when it has failed."""

__version__ = "0.1.0"
