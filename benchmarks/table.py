"""A figure, its target, and the table that shows them."""

import math
from typing import NamedTuple

HEADER = "| What | gpulane | Beside | Target | Result |\n|---|---|---|---|---|"


class Target(NamedTuple):
    text: str
    result: str
    is_missed: bool


class Figure(NamedTuple):
    what: str
    own: str
    beside: str = ""
    target: Target = Target("", "", False)

    def row(self) -> str:
        cells = (self.what, self.own, self.beside, self.target.text, self.target.result)
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def at_most(value: float, limit: float, unit: str = "") -> Target:
    """A value of NaN, as from a peer that was not named, is neither met nor missed."""
    return _judged(f"≤ {number(limit)}{unit}", value, unit, value <= limit)


def at_least(value: float, limit: float, unit: str = "") -> Target:
    return _judged(f"≥ {number(limit)}{unit}", value, unit, value >= limit)


def _judged(text: str, value: float, unit: str, is_met: bool) -> Target:
    if math.isnan(value):
        return Target(text, "not measured", False)
    return Target(text, f"{number(value)}{unit}: {'met' if is_met else '**missed**'}", not is_met)


def number(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def count(value: float) -> str:
    size, suffix = next(
        (size, suffix) for size, suffix in ((1e9, "G"), (1e6, "M"), (1, "")) if value >= size or size == 1
    )
    return number(value / size) + suffix


def duration(seconds: float) -> str:
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
    size, unit = next((pair for pair in units if abs(seconds) >= pair[0]), units[-1])
    return "–" if math.isnan(seconds) else f"{number(seconds / size)} {unit}"


def percent_over(value: float, base: float) -> float:
    return 100 * (value / base - 1)
