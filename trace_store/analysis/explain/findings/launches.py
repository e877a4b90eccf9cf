"""Findings about how the host feeds the device."""

from collections.abc import Iterator

import numpy as np

from trace_store.analysis.explain.findings.base import Study, figure, sample
from trace_store.analysis.explain.model import Cause, Example, Finding
from trace_store.analysis.explain.roles import Role
from trace_store.analysis.explain.spans import NONE, Spans, blocks, picked, search
from trace_store.analysis.explain.trail import OWN_CODE
from trace_store.analysis.explain.verdict import percent
from trace_store.arrays import expand_ranges
from trace_store.units import format_duration

_TINY_NS, _FEWEST_TINY = 50_000, 100
_HOST_SHARE = 0.25
_MOVE_WORK = (
    "Take that work off the path: do it once, on another thread, or after enqueueing the next commands and before "
    "waiting for them."
)
_WHICH_CODE = " ITT tasks or a CPU profiler will say which code it is."
_AVOID_CALL = "Keep {} out from between the commands: set things up once before the work, and release them after it."
_WAKE_UP = (
    "If the program paces itself, as to a frame rate, nothing is wrong. Otherwise enqueue the next commands before it "
    "waits, or fetch its input ahead on another thread."
)


def blocking(study: Study) -> Iterator[Finding]:
    scene, trail = study.scene, study.trail
    on_path = [turns for turns in study.turns if turns.thread.track in trail.stretches]
    if not on_path:
        return
    thread, first, stop, saving = max(on_path, key=lambda turns: turns.saving_ns)
    if not study.is_worth(saving):
        return
    for block in blocks(len(first)):
        study.blamed[thread.commands[expand_ranges(first[block], stop[block])]] = True
    study.blamed_host_ns += max(0, saving - int(trail.overhead.sum(where=study.blamed)))
    kernels = picked(thread.commands, first)
    waits, middle = study.graph.asked[thread.track], thread.enqueued[first[len(first) // 2 :][:1]]
    call = study.data.names[thread.name[search(thread.start, waits.start[search(waits.end, middle)])[0] - 1]]
    period, running = (
        np.median(thread.enqueued[sample(stop)] - thread.enqueued[sample(first)]),
        np.median(scene.duration[sample(kernels)]),
    )
    example = study.example(kernels, 4)
    yield Finding(
        code="blocking",
        title="The host waits after every launch",
        evidence=f"{len(kernels):,} launches are each followed by a wait, such as {call}, so the host and the device "
        f"take turns. A turn takes {format_duration(period)}, of which the kernel runs for "
        f"{format_duration(running)}.{study.where(example.row)}",
        next_step="Wait only where the host needs a result. A queue keeps its commands in order without waits; make "
        "reads non-blocking, and use each result one turn later.",
        saving_ns=saving,
        subject=study.main_name(kernels),
        count=len(kernels),
        figures=[figure("Median turn", period), figure("Median kernel", running)],
        example=example,
    )


def tiny_kernels(study: Study) -> Iterator[Finding]:
    scene, trail = study.scene, study.trail
    tiny = np.flatnonzero(scene.usually_under(_TINY_NS) & ~study.blamed)
    if len(tiny) < _FEWEST_TINY:
        return
    calls = sum(trail.tally[Cause.LAUNCHES, name] for name in study.names_of(Role.LAUNCH))
    calls = calls * len(tiny) // int(np.count_nonzero(scene.cause != Cause.TRANSFERS))
    lags = trail.overhead[tiny] * (study.graph.lag_cause[tiny] == Cause.LAUNCHES)
    saving = calls + int(lags.sum() + trail.running[tiny][scene.cause[tiny] == Cause.LAUNCHES].sum())
    if study.is_worth(saving):
        median, name, example = np.median(scene.duration[sample(tiny)]), study.main_name(tiny), study.example(tiny, 12)
        yield Finding(
            code="tiny-kernels",
            title="Many kernels are too small to repay their launch",
            evidence=f"{len(tiny):,} launches, most often of {name}, run for a median of {format_duration(median)}, "
            f"and launching costs {format_duration(saving / len(tiny))} for each.{study.where(example.row)}",
            next_step="Do more in each launch: cover many small problems with one range, move the loop into the "
            "kernel, or fuse kernels that follow each other.",
            saving_ns=saving,
            subject=name,
            count=len(tiny),
            figures=[figure("Median kernel", median), figure("Cost of each launch", saving / len(tiny))],
            example=example,
        )


def host_code(study: Study) -> Iterator[Finding]:
    """Only between the first command and the last: what comes before is the startup's."""
    scene, trail = study.scene, study.trail
    start, end = study.first_start_ns, int(scene.end.max(initial=scene.start_ns))
    if scene.start_ns > study.data.start_ns:
        start, end = scene.start_ns, scene.end_ns
    tally = trail.tally - trail.host_tally(scene.start_ns, start) - trail.host_tally(end, scene.end_ns)
    pacing = study.names_of(Role.PRESENT)
    parts = [(name, time) for (cause, name), time in tally.most_common() if cause == Cause.HOST and name not in pacing]
    total = sum(time for _, time in parts)
    if total < _HOST_SHARE * study.work_ns:
        return
    stretches = {track: own for track, whole in trail.stretches.items() if len(own := whole.clipped(start, end))}
    # While the device is at work too, a faster host gains nothing.
    overlapped = max(
        sum(int(busy.within(own.start, own.end).sum()) for own in stretches.values()) for busy, _ in scene.busy.values()
    )
    saving = total - study.blamed_host_ns - overlapped
    if not stretches or saving < _HOST_SHARE * study.work_ns or not study.is_worth(saving):
        return
    asleep = sum(_asleep(study, track, own) for track, own in stretches.items())
    main, main_ns = parts[0]
    calls = scene.calls(main) if main != OWN_CODE else NONE
    calls = calls[(study.data.start[calls] < end) & (study.data.end(calls) > start)]
    example = scene.example(int(calls[trail.time_in(calls).argmax()])) if len(calls) else _longest_gap(study, stretches)
    idle = percent(total - overlapped, total)
    evidence = f"The host spends {format_duration(total)} between commands, and the device is idle for {idle} of that."
    if named := [
        f"{name} ({format_duration(time)})" for name, time in parts[:3] if name != OWN_CODE and 10 * time > total
    ]:
        evidence += f" It includes {', '.join(named)}."
    if 4 * asleep > total:
        evidence += f" For {percent(min(asleep, total), total)} of it the thread sleeps: on input, a lock or a timer."
    title, step = "The device waits for host code", _MOVE_WORK + _WHICH_CODE * (not named)
    if len(calls) and 2 * main_ns > total:
        title, step = f"The device waits for {main}", _AVOID_CALL.format(main)
    elif 4 * asleep > 3 * total:
        title, step = "The device waits while the host sleeps", _WAKE_UP
    yield Finding(
        code="host-code",
        title=title,
        evidence=evidence,
        next_step=step,
        saving_ns=saving,
        subject=main * (main != OWN_CODE),
        figures=[figure("Host code", total), figure("Asleep", min(asleep, total))],
        example=example,
    )


def _longest_gap(study: Study, stretches: dict[int, Spans]) -> Example:
    """Between two calls, on the path. A whole stretch of the path may be mostly a build or some other call."""
    track, own = max(stretches.items(), key=lambda entry: entry[1].total)
    first, last = int(own.start[0]), int(own.end[-1])
    thread = study.scene.threads.get(track)
    start, end = (np.append(first, thread.end), np.append(thread.start, last)) if thread else (own.start, own.end)
    longest = own.within(start, end).argmax()
    gap = own.clipped(int(start[longest]), int(end[longest])) or own
    return Example(start_ns=int(gap.start[0]), end_ns=int(gap.end[-1]), track=track)


def _asleep(study: Study, track: int, stretches: Spans) -> int:
    asleep = study.scene.asleep(track)
    return int(stretches.within(asleep.start, asleep.end).sum()) if asleep else 0
