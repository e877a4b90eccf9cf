"""What could be better, ranked by the time that it could save."""

from trace_store.analysis.explain.findings import hitches, kernels, launches, objects, transfers
from trace_store.analysis.explain.findings.base import Study
from trace_store.analysis.explain.model import Finding

# The more particular come first, since time that one has counted is not counted again.
_OF_COMMANDS = [
    launches.blocking,
    launches.tiny_kernels,
    transfers.tiny_transfers,
    transfers.slow_transfers,
    transfers.serial_transfers,
    kernels.kernels,
    objects.created_in_loop,
    launches.host_code,
]
_OF_ANY_TRACE = [
    objects.repeated_builds,
    objects.startup,
    objects.finishing,
    objects.failures,
    objects.leaks,
    hitches.hitches,
]


def findings_of(study: Study) -> list[Finding]:
    checks = [*(_OF_COMMANDS if study.scene.count else ()), *_OF_ANY_TRACE]
    return [finding for check in checks for finding in check(study)]
