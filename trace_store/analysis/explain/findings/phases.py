"""Findings about builds, and about what comes before the first command and after the last."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from trace_store.analysis.explain.findings.base import figure
from trace_store.analysis.explain.findings.objects import field_of, processes_of, succeeded
from trace_store.analysis.explain.ledger import Ledger, is_worth, time_of, work_of
from trace_store.analysis.explain.lookups import ancestor, example_at
from trace_store.analysis.explain.model import Cause, Example, Finding
from trace_store.analysis.explain.roles import Role, names_of
from trace_store.analysis.explain.trail import OWN_CODE
from trace_store.model import DELAY
from trace_store.units import counted, format_duration

_SLOW_START_NS = 100_000_000
_FEWER_BUILDS = (
    "Build only the programs that the run needs, and keep their source and options the same from run to run, so that "
    "the driver's cache has them; or save their binaries."
)


def repeated_builds(ledger: Ledger) -> Iterator[Finding]:
    """The same source with the same options, more often than its process has devices to build it for."""
    data = ledger.data
    rows = succeeded(ledger, "clCreateProgramWith", "clBuildProgram", "clCompileProgram")
    devices = Counter(ancestor(data, device, "process") for device in ledger.devices)
    columns = (field_of(data, rows, name).tolist() for name in ("returned", "source hash", "program", "options"))
    sources: dict[tuple[int, int], object] = {}
    builds = defaultdict(list)
    for row, process, made, digest, program, options in zip(
        rows.tolist(), processes_of(data, rows).tolist(), *columns, strict=True
    ):
        if made:
            sources[process, made] = digest or (row,)  # without a hash, it is like no other
        elif program:
            builds[process, sources.get((process, program), (program,)), data.details.text(options)].append(row)
    again = np.array(sorted(row for key, own in builds.items() for row in own[max(1, devices[key[0]]) :]), np.int64)
    if is_worth(saving := ledger.time_in(again), ledger.tally):
        ledger.blamed_builds_ns = saving
        most = max(builds.values(), key=len)
        yield Finding(
            code="repeated-builds",
            title="The same program is built more than once",
            evidence=f"{counted(len(again), 'build')} had the source and the options of an earlier one, and took "
            f"{format_duration(data.duration(again).sum())}. One program was built {len(most):,} times.",
            next_step="Build each program once and keep it, with its context, for as long as it is used.",
            saving_ns=saving,
            subject=data.names[data.name[again[0]]],
            count=len(again),
            figures=[figure("Each repeat", np.median(data.duration(again)))],
            example=example_at(data, int(again[0])),
        )


def finishing(ledger: Ledger) -> Iterator[Finding]:
    """Raised where what the host does after the last command takes longer than all the work before it."""
    data = ledger.data
    is_whole = (ledger.start_ns, ledger.end_ns) == (data.start_ns, data.end_ns) and "Exit status" in data.manifest.info
    if not ledger.counts["commands"] or not is_whole:
        return
    last = ledger.last_end_ns
    host = {name: time for (cause, name), time in ledger.after.most_common() if cause == Cause.HOST}
    if (total := sum(host.values())) < max(_SLOW_START_NS, work_of(ledger.tally) - total):
        return
    main = next(iter(host))
    yield Finding(
        code="finishing",
        title="The host goes on long after the device is done",
        evidence=f"The last command ended after {format_duration(last - ledger.start_ns)}. Host code then took another "
        f"{format_duration(total)}{f', mainly {main}' * (main != OWN_CODE)}.",
        next_step="Deal with each result while the device works on the next, or move that work into a kernel.",
        saving_ns=total,
        subject=main * (main != OWN_CODE),
        figures=[figure("Host code", total)],
        example=Example(start_ns=last, end_ns=ledger.end_ns),
    )


def startup(ledger: Ledger) -> Iterator[Finding]:
    """Raised where builds and the host's preparations take longer than all the work that follows."""
    data = ledger.data
    if not ledger.counts["commands"] or ledger.start_ns > data.start_ns or DELAY in data.manifest.info:
        return
    host = {name: time for (cause, name), time in ledger.before.most_common() if cause == Cause.HOST}
    driver = time_of(ledger.before, Cause.SETUP)
    builds, preparing = time_of(ledger.tally, Cause.BUILDS) - ledger.blamed_builds_ns, sum(host.values())
    if builds + preparing < max(_SLOW_START_NS, work_of(ledger.tally) - preparing + ledger.blamed_builds_ns):
        return
    first = ledger.first_start_ns
    example, rows = Example(start_ns=ledger.start_ns, end_ns=first), ledger.calls(*names_of(data, Role.BUILD))
    what, main = "Host code before the first command takes", next(iter(host), OWN_CODE)
    step = "Start the device on the first piece of input while the host prepares the rest."
    if builds > preparing:
        what, step = "Builds take", _FEWER_BUILDS
        main = next(name for (cause, name), _ in ledger.tally.most_common() if cause == Cause.BUILDS)
        example = example_at(data, rows[data.duration(rows).argmax()]) if len(rows) else example
    yield Finding(
        code="startup",
        title="Getting started takes longer than the work",
        evidence=f"{what} {format_duration(max(builds, preparing))}{f', mainly for {main}' * (main != OWN_CODE)}. The "
        f"first command runs after {format_duration(first - ledger.start_ns)}, and the work takes "
        f"{format_duration(work_of(ledger.tally) - preparing)}. Starting the program and the driver takes "
        f"{format_duration(driver)}.",
        next_step=step,
        saving_ns=max(builds, preparing),
        figures=[figure("Program and driver", driver), figure("Host code", preparing), figure("Builds", builds)],
        example=example,
    )
