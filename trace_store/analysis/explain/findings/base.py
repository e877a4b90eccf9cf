"""What every finding draws on."""

from functools import cached_property

import numpy as np

from trace_store.analysis.explain.model import Cause, Example, Figure
from trace_store.analysis.explain.roles import Role
from trace_store.analysis.explain.spans import sums
from trace_store.analysis.explain.trail import Trail
from trace_store.analysis.explain.turns import Turns
from trace_store.model import Array, Ints

_SAMPLE = 100_000
_WORTH_OF_WORK, _WORTH_OF_WALL = 0.1, 0.01


class Study:
    def __init__(self, trail: Trail, turns: list[Turns], delimiter: str | None) -> None:
        self.trail, self.graph, self.scene, self.data = trail, trail.graph, trail.scene, trail.scene.data
        self.turns, self.delimiter = turns, delimiter
        self.wall_ns = self.scene.end_ns - self.scene.start_ns
        # Without what happens once, which says little about a longer run.
        self.work_ns = trail.total(Cause.HOST, Cause.KERNELS, Cause.TRANSFERS, Cause.LAUNCHES)
        # What earlier findings have counted, so that later ones do not promise the same time again.
        self.blamed = np.zeros(self.scene.count, bool)
        self.blamed_host_ns = self.blamed_builds_ns = 0
        self.caveats: list[str] = []

    def is_worth(self, saving_ns: float) -> bool:
        return saving_ns > max(_WORTH_OF_WORK * self.work_ns, _WORTH_OF_WALL * self.wall_ns)

    @cached_property
    def first_start_ns(self) -> int:
        return int(self.scene.start.min(initial=self.scene.end_ns))

    def names_of(self, role: Role) -> set[str]:
        return {self.data.names[name] for name in np.flatnonzero(self.scene.roles == role).tolist()}

    def main_name(self, commands: Array) -> str:
        """The one that occurs most."""
        return self.data.names[int(np.bincount(self.scene.name[commands]).argmax())]

    def longest_name(self, commands: Array) -> str:
        return self.data.names[int(sums(self.scene.name[commands], self.trail.running[commands]).argmax())]

    def example(self, commands: Ints, shown: int = 1) -> Example:
        """One from the middle, which is more typical than the first, and the few after it."""
        own = commands[len(commands) // 2 :][:shown]
        start = int(self.scene.start[own[0]])
        if shown > 1 and start - 10 * (int(self.scene.end[own[-1]]) - start) < (call := int(self.scene.call[own[0]])):
            start = call
        return self.scene.example(int(self.scene.row[own[0]]), start, int(self.scene.end[own].max()))

    def where(self, row: int) -> str:
        """The source line of an enqueue, if it was recorded."""
        source = self.data.details[self.data.detail[row]].get("source")
        return f" One is enqueued at {source}." if source else ""


def sample(indices: Ints) -> Ints:
    """All of them, or enough for a median."""
    return (
        indices if len(indices) <= _SAMPLE else indices[np.random.default_rng(0).integers(len(indices), size=_SAMPLE)]
    )


def figure(name: str, value: float, unit: str = "ns") -> Figure:
    return Figure(name=name, value=float(value), unit=unit)
