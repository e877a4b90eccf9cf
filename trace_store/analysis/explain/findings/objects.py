"""Findings about builds, the program's start and end, and what it creates, forgets or fails to do."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_store.analysis.explain.findings.base import Study, figure
from trace_store.analysis.explain.model import Cause, Example, Finding
from trace_store.analysis.explain.roles import Role
from trace_store.analysis.explain.scene import ancestor
from trace_store.analysis.explain.spans import NONE, order_of, search
from trace_store.analysis.explain.trail import OWN_CODE
from trace_store.arrays import grouped
from trace_store.model import DELAY, FAILED_CALLS, Array, Ints
from trace_store.units import counted, format_bytes, format_duration

_FEWEST_IN_LOOP, _MANY_IN_LOOP = 16, 100
_FEWEST_LEAKED = 8
_SLOW_START_NS = 100_000_000


class _Kind(NamedTuple):
    code: str
    noun: str
    creates: tuple[str, ...]  # how the calls' names start
    alike: str  # the field that two creations of the same thing share
    handle: str = ""  # the field of the calls that retain and release it
    suffix: str = ""  # of their names
    frees: tuple[str, ...] = ()


_CONTEXT = _Kind("queues-in-loop", "context", ("clCreateContext",), "devices", "context", "Context")
_KINDS = [
    _Kind(
        "buffers-in-loop",
        "buffer",
        ("clCreateBuffer", "clCreateImage", "clCreateSubBuffer", "clCreatePipe", "clCreateFromGL", "clCreateFromEGL"),
        "size",
        "memory",
        "MemObject",
    ),
    _Kind("buffers-in-loop", "shared allocation", ("clSVMAlloc",), "size", "pointer", frees=("clSVMFree",)),
    _Kind(
        "buffers-in-loop",
        "allocation",
        ("cudaMalloc", "hipMalloc", "cuMemAlloc"),
        "",
        frees=("cudaFree", "hipFree", "cuMemFree"),
    ),
    _Kind("kernels-in-loop", "kernel", ("clCreateKernel", "clCloneKernel"), "name", "kernel", "Kernel"),
    _Kind("queues-in-loop", "queue", ("clCreateCommandQueue",), "device", "queue", "CommandQueue"),
    _CONTEXT,
    _Kind("", "program", ("clCreateProgramWith", "clLinkProgram"), "", "program", "Program"),
]


def _succeeded(study: Study, *prefixes: str) -> Ints:
    rows = study.scene.calls(*prefixes)
    succeeded: Ints = rows[study.data.details.errors(study.data.detail[rows]) == 0]
    return succeeded


def _field(study: Study, rows: Ints, name: str) -> Ints:
    return study.data.details.column(study.data.detail[rows], name)


def _processes(study: Study, rows: Ints) -> Ints:
    process = np.zeros(len(study.data.tracks), np.int64)
    process[list(study.scene.threads)] = [thread.process for thread in study.scene.threads.values()]
    found: Ints = process[study.data.track_of(rows)]
    return found


def _releases(study: Study, kind: _Kind) -> Ints:
    return _succeeded(study, *kind.frees or [f"clRelease{kind.suffix}"])


def repeated_builds(study: Study) -> Iterator[Finding]:
    """The same source with the same options, more often than its process has devices to build it for."""
    data, rows = study.data, _succeeded(study, "clCreateProgramWith", "clBuildProgram", "clCompileProgram")
    devices = Counter(ancestor(data, device, "process") for device in study.scene.on_device)
    columns = (_field(study, rows, name).tolist() for name in ("returned", "source hash", "program", "options"))
    sources: dict[tuple[int, int], object] = {}
    builds = defaultdict(list)
    for row, process, made, digest, program, options in zip(
        rows.tolist(), _processes(study, rows).tolist(), *columns, strict=True
    ):
        if made:
            sources[process, made] = digest or (row,)  # without a hash, it is like no other
        elif program:
            builds[process, sources.get((process, program), (program,)), data.details.text(options)].append(row)
    again = np.array(sorted(row for key, own in builds.items() for row in own[max(1, devices[key[0]]) :]), np.int64)
    if study.is_worth(saving := int(study.trail.time_in(again).sum())):
        study.blamed_builds_ns = saving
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
            example=study.scene.example(int(again[0])),
        )


def created_in_loop(study: Study) -> Iterator[Finding]:
    """Things made again and again between commands, and released again."""
    scene, data = study.scene, study.data
    for kind in (kind for kind in _KINDS if kind.code):
        made = _succeeded(study, *kind.creates)
        made = made[data.start[made] > scene.first_enqueue_ns]
        if len(made) < _FEWEST_IN_LOOP:
            continue
        _, alike, counts = np.unique(_field(study, made, kind.alike), return_inverse=True, return_counts=True)
        made = made if len(made) >= _MANY_IN_LOOP else made[counts[alike] > 2]
        released, following = _releases(study, kind), _first_commands(study, made)
        if min(len(made), len(following)) < _FEWEST_IN_LOOP or 2 * len(released) < len(made):
            continue
        calls = int(
            study.trail.time_in(made).sum()
            + study.trail.time_in(released[data.start[released] > data.start[made[0]]]).sum()
        )
        # Drivers allocate on first use, which delays the next command by more than an enqueue usually takes.
        usual = np.median(data.duration(scene.calls("clEnqueue"))) if kind.handle == "memory" else np.inf
        delays = study.trail.overhead[following] * (study.graph.lag_cause[following] != Cause.BUILDS)
        saving = calls + int((delays - usual).clip(0).sum())
        if len(made) < _MANY_IN_LOOP and saving < study.work_ns / 50:
            continue
        study.blamed_host_ns += calls
        total = int(_field(study, made, "size").sum()) if kind.alike == "size" else 0
        name = data.names[int(np.bincount(data.name[made]).argmax())]
        yield Finding(
            code=kind.code,
            title=f"{kind.noun.capitalize()}s are created in a loop",
            evidence=f"{name} made {counted(len(made), kind.noun)}{f' of {format_bytes(total)} in all' * (total > 0)} "
            f"between commands, which were released again. That held the program up for {format_duration(saving)}.",
            next_step=f"Create each {kind.noun} once, before the loop, and reuse it.",
            saving_ns=saving,
            subject=name,
            count=len(made),
            figures=[figure("Cost of each", saving / len(made))],
            example=scene.example(int(made[len(made) // 2])),
        )


def _first_commands(study: Study, rows: Ints) -> Ints:
    """The distinct commands that are the first that a thread enqueued after one of these calls."""
    found = np.zeros(study.scene.count, bool)
    for track, own in grouped(rows, study.data.track_of(rows)):
        thread = study.scene.threads[track]
        following = search(thread.enqueued, study.data.start[own])
        found[thread.commands[following[following < len(thread.commands)]]] = True
    return np.flatnonzero(found)


def leaks(study: Study) -> Iterator[Finding]:
    """A few objects left to the program's exit are no leak. Many are, if they pile up or the rest was cleaned up."""
    scene, data = study.scene, study.data
    if scene.end_ns < data.end_ns or "Exit status" not in data.manifest.info or DELAY in data.manifest.info:
        return
    cleaned_up = len(scene.calls("clCreateContext")) and not len(_unreleased(study, _CONTEXT))
    for kind in (kind for kind in _KINDS if kind.handle):
        left = _unreleased(study, kind)
        if len(left) < _FEWEST_LEAKED:
            continue
        # A library that makes each of its kernels when it is first needed keeps them on purpose.
        distinct = len(np.unique(_field(study, left, "name"))) if kind.handle == "kernel" else 0
        piles_up = len(_first_commands(study, left)) >= _FEWEST_LEAKED + distinct and kind.handle != "program"
        if piles_up or cleaned_up:
            total = int(_field(study, left, "size").sum()) if kind.alike == "size" else 0
            name = data.names[int(np.bincount(data.name[left]).argmax())]
            holding = f", holding {format_bytes(total)}," * (total > 0)
            yield Finding(
                code="leaks",
                title=f"{kind.noun.capitalize()}s are never released",
                evidence=f"{counted(len(left), kind.noun)} from {name}{holding} "
                f"were still alive when the program ended.{' Their number grew as it ran.' * piles_up}",
                next_step=f"Call {kind.frees[0] if kind.frees else f'clRelease{kind.suffix}'} on each when it is no "
                "longer needed. The commands that use it may still be in their queue.",
                saving_ns=0,
                subject=name,
                count=len(left),
                figures=[figure("Bytes held", total, "B")] * (total > 0),
                example=scene.example(int(left[len(left) // 2])),
            )


def _unreleased(study: Study, kind: _Kind) -> Ints:
    """The calls that made them. A handle can be used again, so each creation starts a new count."""
    made = _succeeded(study, *kind.creates)
    made = made[_field(study, made, "returned") != 0]
    if not len(made):
        return NONE
    retained, released = _succeeded(study, f"clRetain{kind.suffix or '?'}"), _releases(study, kind)
    rows = np.concatenate([made, retained, released])
    handle = np.append(_field(study, made, "returned"), _field(study, rows[len(made) :], kind.handle))
    order = np.lexsort((study.data.start[rows], handle, _processes(study, rows)))
    is_made: Array = order < len(made)
    first = np.flatnonzero(is_made | np.append(True, np.diff(handle[order]) != 0))
    references = np.add.reduceat(np.where(order < len(rows) - len(released), 1, -1), first)
    left: Ints = np.sort(rows[order[first[is_made[first] & (references > 0)]]])
    return left


def failures(study: Study) -> Iterator[Finding]:
    """Programs ask for what may not be there, so queries that fail are left out."""
    scene, data = study.scene, study.data
    told = [known for known in data.manifest.diagnostics if known.code == FAILED_CALLS and known.span]
    rows = scene.calls(*(known.message.split()[0] for known in told))
    rows = rows[data.details.errors(data.detail[rows]) != 0]
    kinds = Counter[str]()
    _, first, counts = np.unique(
        data.details.errors(data.detail[rows]) << 24 | data.name[rows], True, return_counts=True
    )
    for row, count in zip(rows[first].tolist(), counts.tolist(), strict=True):
        kinds[f"{data.names[data.name[row]]} with {data.details[data.detail[row]].get('result')}"] = count
    if any(known.code == "failed-commands" for known in data.manifest.diagnostics):
        failed = np.flatnonzero(data.status < 0)
        failed = failed[(data.start[failed] >= scene.start_ns) & (data.start[failed] <= scene.end_ns)]
        kinds.update(f"the command {data.names[name]}" for name in data.name[failed].tolist())
        rows = np.append(rows, failed)
    if len(rows):
        listed = "; ".join(
            f"{what}, {f'{count:,} times' if count > 1 else 'once'}" for what, count in kinds.most_common(4)
        )
        row = int(rows[order_of(data.start[rows])[0]])
        yield Finding(
            code="failed-calls",
            title="Calls failed",
            evidence=f"These failed: {listed}{'; and more' * (len(kinds) > 4)}.{study.where(row)}",
            next_step="Check each call's result. Work that was refused was not done, so results may be wrong.",
            saving_ns=0,
            subject=data.names[data.name[row]],
            count=len(rows),
            example=scene.example(row),
        )


def finishing(study: Study) -> Iterator[Finding]:
    """Raised where what the host does after the last command takes longer than all the work before it."""
    scene, data = study.scene, study.data
    is_whole = (scene.start_ns, scene.end_ns) == (data.start_ns, data.end_ns) and "Exit status" in data.manifest.info
    if not scene.count or not is_whole:
        return
    last = int(scene.end.max())
    after = study.trail.host_tally(last, scene.end_ns)
    host = {name: time for (cause, name), time in after.most_common() if cause == Cause.HOST}
    if (total := sum(host.values())) < max(_SLOW_START_NS, study.work_ns - total):
        return
    main = next(iter(host))
    yield Finding(
        code="finishing",
        title="The host goes on long after the device is done",
        evidence=f"The last command ended after {format_duration(last - scene.start_ns)}. Host code then took another "
        f"{format_duration(total)}{f', mainly {main}' * (main != OWN_CODE)}.",
        next_step="Deal with each result while the device works on the next, or move that work into a kernel.",
        saving_ns=total,
        subject=main * (main != OWN_CODE),
        figures=[figure("Host code", total)],
        example=Example(start_ns=last, end_ns=scene.end_ns),
    )


def startup(study: Study) -> Iterator[Finding]:
    """Raised where builds and the host's preparations take longer than all the work that follows."""
    scene, trail = study.scene, study.trail
    if not scene.count or scene.start_ns > study.data.start_ns or DELAY in study.data.manifest.info:
        return
    before = trail.host_tally(scene.start_ns, study.first_start_ns)
    host = {name: time for (cause, name), time in before.most_common() if cause == Cause.HOST}
    driver = sum(time for (cause, _), time in before.items() if cause == Cause.SETUP)
    builds, preparing = trail.total(Cause.BUILDS) - study.blamed_builds_ns, sum(host.values())
    if builds + preparing < max(_SLOW_START_NS, study.work_ns - preparing + study.blamed_builds_ns):
        return
    main = next(iter(host), OWN_CODE)
    rows = scene.calls(*study.names_of(Role.BUILD))
    example = Example(start_ns=scene.start_ns, end_ns=study.first_start_ns)
    if builds > preparing and len(rows):
        example = scene.example(int(rows[study.data.duration(rows).argmax()]))
    yield Finding(
        code="startup",
        title="Getting started takes longer than the work",
        evidence=f"The first command ran after {format_duration(study.first_start_ns - scene.start_ns)}. Starting the "
        f"program and the driver took {format_duration(driver)}, and host code {format_duration(preparing)}"
        f"{f', mainly {main}' * (main != OWN_CODE)}. Builds took {format_duration(builds)} in all.",
        next_step="Build only the programs that the run needs, and keep their source and options the same from run to "
        "run, so that the driver's cache has them; or save their binaries."
        if builds > preparing
        else "Start the device on the first piece of input while the host prepares the rest.",
        saving_ns=max(builds, preparing),
        figures=[figure("Program and driver", driver), figure("Host code", preparing), figure("Builds", builds)],
        example=example,
    )
