"""The split of wall time, the verdict that follows from it, and what limits both."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from trace_store.analysis.explain.model import Bound, Cause, Part, Rank, Share
from trace_store.analysis.explain.scene import Scene
from trace_store.analysis.explain.trail import OWN_CODE, Tally
from trace_store.kernel_reports import LAUNCH, LAUNCHES
from trace_store.model import NO_TRACK, Array
from trace_store.units import counted, format_duration

BOUNDS = (Cause.HOST, Cause.KERNELS, Cause.TRANSFERS, Cause.LAUNCHES, Cause.BUILDS)
_PARTS = 5
_LOSSES = ("dropped-", "sampled", "unfinished", "interrupted", "untraced-extension")  # diagnostics' codes


def percent(part: float, whole: float) -> str:
    return f"{part / max(whole, 1):.0%}"


def bound_of(times: Mapping[Cause, int]) -> Bound:
    return cast(Bound, max(BOUNDS, key=lambda cause: times.get(cause, 0)).key)


def split_of(tally: Tally) -> tuple[Bound, list[Share]]:
    """Every cause that can bound a program is there, if only with no time."""
    parts: dict[Cause, list[Part]] = {cause: [] for cause in BOUNDS}
    for (cause, name), time in tally.most_common():
        parts.setdefault(cause, []).append(Part(name=name, time_ns=time))
    times, wall = {cause: sum(part.time_ns for part in own) for cause, own in parts.items()}, max(tally.total(), 1)
    shares = [
        Share(cause=cause.key, label=cause.label, time_ns=time, share=time / wall, parts=parts[cause][:_PARTS])
        for cause, time in times.items()
    ]
    return bound_of(times), sorted(shares, key=lambda share: -share.time_ns)


def headline(scene: Scene, bound: Bound, split: list[Share]) -> str:
    main = next(share for share in split if share.cause == bound)
    wall = scene.end_ns - scene.start_ns
    work = sum(share.time_ns for share in split if share.cause in {cause.key for cause in BOUNDS})
    if not work:
        return "Nothing of the program's own work lies in this range."
    if not scene.count and bound != "kernels":
        return f"No device work was timed, so all that can be seen of these {format_duration(wall)} is on the host."
    whole, left_out = wall, ""
    if work < 0.9 * wall:
        others = {"setup": "start and exit", "unrecorded": "pauses"}
        whole, left_out = work, ", not counting " + " or ".join(others[s.cause] for s in split if s.cause in others)
    share = f"{percent(main.time_ns, whole)} of {format_duration(whole)}{left_out}"
    return f"Bound by {main.label.lower()}: {format_duration(main.time_ns)}, or {share}."


def instrumented(scene: Scene) -> Array:
    """The commands whose times a tool inside the kernel has changed."""
    launches = scene.data.attached(LAUNCHES, LAUNCH)
    return np.isin(scene.call, launches["call"]) if len(launches) else np.zeros(scene.count, bool)


def caveats_of(scene: Scene, split: list[Share], ranks: list[Rank]) -> list[str]:
    data, found = scene.data, []
    has_calls = any(len(thread.row) for thread in scene.threads.values())
    if scene.untimed and not scene.count:
        found.append("No command has times, so each wait for the device counts as kernels, transfers or not.")
    elif not scene.count:
        found.append("There are no device commands here, so kernels, transfers and launches were not judged.")
    elif scene.untimed > np.count_nonzero(scene.is_kernel):
        found.append(f"{counted(scene.untimed, 'command')} without times were left out.")
    if scene.count and not has_calls and scene.start_ns == data.start_ns:
        found.append("There are no API calls here, so long gaps between commands are put down to host code.")
    elif unlinked := int(np.count_nonzero(scene.thread == NO_TRACK)):
        found.append(
            f"The call is not known of {counted(unlinked, 'command')}; long gaps before them count as host code."
        )
    if scene.count and has_calls and not scene.has_arguments:
        found.append(
            "This file does not say what each wait was for, so that was inferred from the times. Without calls' "
            "arguments and results, work-group sizes, repeated builds, leaks and failed calls were not judged."
        )
    if count := int(np.count_nonzero(instrumented(scene))):
        found.append(
            f"A tool inside the kernels changed the times of {count:,} of the launches. Record without it to judge "
            "the program's speed."
        )
    launches = next(share.share for share in split if share.cause == Cause.LAUNCHES.key)
    if launches > 0.1 and any("NVIDIA" in data.tracks[device].info.get("Platform", "") for device in scene.on_device):
        found.append("NVIDIA's driver adds about 9 µs to each command that is timed, so launches cost less unrecorded.")
    host = next(share for share in split if share.cause == Cause.HOST.key)
    if ranks and host.share > 0.1 and host.parts[0].name == OWN_CODE:
        found.append(
            "MPI calls are not traced, so they count as host code, and a rank that waits for another's host code "
            "looks as busy as that one. ITT tasks around the host's work tell them apart."
        )
    preempted, running = scene.time_in_state("Preempted"), scene.time_in_state("Running")
    if preempted > max(running / 2, (scene.end_ns - scene.start_ns) / 10):
        found.append(
            f"The processors were overloaded: the program's threads waited for one for "
            f"{percent(preempted, preempted + running)} of the time that they were ready to run. That inflates host "
            "code, launch overhead and a CPU device's commands, so record again with less else running."
        )
    lost = (known for known in data.manifest.diagnostics if known.code.startswith(_LOSSES))
    return found + [f"The trace is incomplete. {known.message}" for known in lost]
