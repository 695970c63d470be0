"""The book pipeline behind `ncore build`: plan, run the stale notebooks, assemble the pages."""

from ncore.builder.locations import sources

__all__ = ["sources"]
