"""The split of wall time, the verdict that follows from it, and what limits both."""

from collections.abc import Mapping
from typing import cast

from trace_store.analysis.explain.ledger import Ledger
from trace_store.analysis.explain.lookups import has_arguments
from trace_store.analysis.explain.model import Bound, Cause, Part, Rank, Share
from trace_store.analysis.explain.trail import OWN_CODE, Tally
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


def headline(ledger: Ledger, bound: Bound, split: list[Share]) -> str:
    main = next(share for share in split if share.cause == bound)
    wall = ledger.end_ns - ledger.start_ns
    work = sum(share.time_ns for share in split if share.cause in {cause.key for cause in BOUNDS})
    if not ledger.data.lane_track.size and not work:
        return "This trace has no calls, tasks or commands to explain."
    if not work:
        return "Nothing of the program's own work lies in this range."
    if not ledger.counts["commands"] and bound != "kernels":
        if ledger.data.command_count and not ledger.counts["untimed"]:
            return f"No command runs in these {format_duration(wall)}, which are mostly {main.label.lower()}."
        return f"No device work was timed, so all that can be seen of these {format_duration(wall)} is on the host."
    whole, left_out = wall, ""
    if work < 0.9 * wall:
        others = {"setup": "start and exit", "unrecorded": "pauses"}
        whole, left_out = work, ", not counting " + " or ".join(others[s.cause] for s in split if s.cause in others)
    share = f"{percent(main.time_ns, whole)} of {format_duration(whole)}{left_out}"
    is_graphics = bound == "kernels" and ledger.counts["commands"] and not ledger.counts["kernels"]
    what = "work on the device" if is_graphics else main.label.lower()
    return f"Bound by {what}: {format_duration(main.time_ns)}, or {share}."


def caveats_of(ledger: Ledger, split: list[Share], ranks: list[Rank]) -> list[str]:
    data, counts, found = ledger.data, ledger.counts, []
    commands, untimed = counts["commands"], counts["untimed"]
    if untimed and not commands:
        found.append("No command has times, so each wait for the device counts as kernels, transfers or not.")
    elif not commands:
        found.append("There are no device commands here, so kernels, transfers and launches were not judged.")
    elif untimed > counts["kernels"]:
        found.append(f"{counted(untimed, 'command')} had no times, and {'were' if untimed > 1 else 'was'} left out.")
    if commands and not counts["calls"] and ledger.start_ns == data.start_ns:
        found.append("There are no API calls here, so long gaps between commands are put down to host code.")
    elif counts["unlinked"]:
        unlinked = counted(counts["unlinked"], "command")
        found.append(f"No call was found for {unlinked}; long gaps before those count as host code.")
    if commands and counts["calls"] and not has_arguments(data):
        found.append(
            "This file does not say what each wait was for, so that was inferred from the times. Without calls' "
            "arguments and results, work-group sizes, repeated builds, leaks and failed calls were not judged."
        )
    if counts["instrumented"]:
        found.append(
            f"A tool inside the kernels changed the times of {counts['instrumented']:,} of the launches. Record "
            "without it to judge the program's speed."
        )
    launches = next(share.share for share in split if share.cause == Cause.LAUNCHES.key)
    if launches > 0.1 and any("NVIDIA" in data.tracks[device].info.get("Platform", "") for device in ledger.devices):
        found.append("NVIDIA's driver adds about 9 µs to each command that is timed, so launches cost less unrecorded.")
    host = next(share for share in split if share.cause == Cause.HOST.key)
    if ranks and host.share > 0.1 and host.parts[0].name == OWN_CODE:
        found.append(
            "MPI calls are not traced, so they count as host code, and a rank that waits for another's host code "
            "can look as busy as that one. ITT tasks around the host's work tell them apart."
        )
    preempted, running = counts["preempted_ns"], counts["running_ns"]
    if preempted > max(running / 2, (ledger.end_ns - ledger.start_ns) / 10):
        found.append(
            f"The processors were overloaded: the program's threads waited for one for "
            f"{percent(preempted, preempted + running)} of the time that they were ready to run. That inflates host "
            "code, launch overhead and a CPU device's commands, so record again with less else running."
        )
    lost = (known for known in data.manifest.diagnostics if known.code.startswith(_LOSSES))
    return found + [f"The trace is incomplete. {known.message}" for known in lost] + ledger.caveats
