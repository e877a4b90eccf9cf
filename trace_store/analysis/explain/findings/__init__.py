"""What could be better, ranked by the time that it could save."""

from collections import defaultdict
from functools import reduce
from operator import add

from trace_store.analysis.explain.findings import failures, hitches, kernels, launches, objects, phases, transfers
from trace_store.analysis.explain.findings.base import Lead, Study
from trace_store.analysis.explain.findings.imbalance import imbalance
from trace_store.analysis.explain.ledger import Ledger, is_worth
from trace_store.analysis.explain.model import Finding, Rank
from trace_store.analysis.explain.trail import Trail
from trace_store.analysis.explain.turns import Turns

# The more particular come first, since time that one has counted is not counted again.
_OF_EACH_PIECE = [
    launches.blocking,
    launches.tiny_kernels,
    transfers.tiny_transfers,
    transfers.slow_transfers,
    transfers.serial_transfers,
    kernels.kernels,
    objects.created_in_loop,
    launches.host_code,
]
_OF_THE_WHOLE = [
    phases.repeated_builds,
    phases.startup,
    phases.finishing,
    failures.failures,
    objects.leaks,
    hitches.hitches,
]


class Findings:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._leads: dict[object, list[Lead]] = defaultdict(list)

    def add(self, trail: Trail, turns: list[Turns]) -> None:
        study = Study(trail, turns, self._ledger)
        for check in _OF_EACH_PIECE if trail.scene.count else ():
            for lead in check(study):
                self._leads[check, lead.key].append(lead)

    def result(self, ranks: list[Rank]) -> list[Finding]:
        ledger, found = self._ledger, []
        for leads in self._leads.values():
            best = max(leads, key=lambda lead: lead.sums[0])
            sums = [reduce(add, column) for column in zip(*(lead.sums for lead in leads), strict=True)]
            if not best.share or is_worth(sums[0], ledger.tally, best.share):
                found.append(best.finding(*sums))
        found += [finding for check in _OF_THE_WHOLE for finding in check(ledger)]
        return sorted([*found, *imbalance(ledger, ranks)], key=lambda finding: -finding.saving_ns)
