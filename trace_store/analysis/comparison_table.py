"""How a comparison's columns read, in the terminal and in the window."""

from collections.abc import Callable
from typing import Any, NamedTuple

from trace_store.analysis.comparison import Comparison
from trace_store.units import format_duration


class ChangeColumn(NamedTuple):
    key: str  # a field of Change
    title: str
    format: Callable[[Any], str]
    meaning: str


def format_change(change: float | None) -> str:
    if change is None:
        return "–"
    return f"{change + 1:,.1f}×" if change >= 2 else f"{change:+.1%}".replace("-", "−")


def format_noise(noise: float | None) -> str:
    if noise is None:
        return "–"
    return "> 100×" if noise > 99 else f"{noise + 1:.1f}×" if noise > 1 else f"±{noise:.1%}"


CHANGE_COLUMNS = [
    ChangeColumn("name", "Name", str, ""),
    ChangeColumn("verdict", "Verdict", str, "Slower or faster beyond the noise; unclear if only the totals differ"),
    ChangeColumn("change", "Change", format_change, "Of the typical time, which a few outliers do not move"),
    ChangeColumn("noise", "Noise", format_noise, "How much repeated runs could differ by; an estimate"),
    ChangeColumn("total_before_ns", "Before", format_duration, "The baseline's total time"),
    ChangeColumn("total_after_ns", "After", format_duration, "The new run's total time"),
    ChangeColumn("count_before", "Count before", "{:,}".format, "Events in the baseline"),
    ChangeColumn("count_after", "Count after", "{:,}".format, "Events in the new run"),
]


def headline(comparison: Comparison) -> str:
    before, after = comparison.wall_before_ns, comparison.wall_after_ns
    verdicts = [found.verdict for found in comparison.changes]
    words = ("slower", "faster", "unclear", "new", "gone")
    moved = ", ".join(f"{verdicts.count(word):,} {word}" for word in words if word in verdicts)
    if "slower" not in verdicts and "faster" not in verdicts:
        moved = "No change exceeds the noise" + f"; {moved}" * bool(moved)
    return (
        f"Wall time {format_duration(before)} → {format_duration(after)} "
        f"({format_change(after / before - 1 if before else None)}). "
        + moved
        + (". Changes are per event." if comparison.basis == "per event" else ".")
    )
