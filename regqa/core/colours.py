"""The colours of labels that have none of their own."""

import colorsys
from collections.abc import Iterable


def colour_of(number: int) -> str:
    """For the label or organ in that place, from 0: bright against grey, and far in hue from its neighbours."""
    return hex_colour(colorsys.hsv_to_rgb((0.13 + 0.382 * number) % 1, 0.8, 1.0))


def hex_colour(channels: Iterable[float]) -> str:
    """From red, green and blue between 0 and 1. Anything else is no colour."""
    levels = [round(255 * channel) for channel in channels if 0 <= channel <= 1]
    return f"#{bytes(levels).hex()}" if len(levels) == 3 else ""


def channels_of(colour: str) -> list[int]:
    """Red, green and blue, up to 255."""
    return list(bytes.fromhex(colour.removeprefix("#")))
