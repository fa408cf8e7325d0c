"""Caches with a budget in bytes."""

from collections.abc import Callable
from typing import TypeVar

from cachetools import LRUCache, cached

Value = TypeVar("Value")
_OVERHEAD_BYTES = 4096  # of Python's objects around the arrays


def remembering(make: Callable[..., Value], budget: int, size: Callable[[Value], int]) -> Callable[..., Value]:
    """Keep the values used last, up to a budget in bytes, and always the very last."""
    return cached(LRUCache(budget, lambda value: min(size(value) + _OVERHEAD_BYTES, budget)))(make)
