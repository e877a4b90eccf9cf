"""Findings about kernels that use the device badly."""

import math
from collections.abc import Iterator

import numpy as np

from trace_store.analysis.explain.findings.base import Study, figure
from trace_store.analysis.explain.model import Cause, Figure, Finding
from trace_store.analysis.explain.scene import sizes
from trace_store.analysis.explain.spans import picked, sums
from trace_store.analysis.explain.verdict import instrumented
from trace_store.analysis.metrics import kernel_metrics
from trace_store.device_metrics import METRICS
from trace_store.model import Ints
from trace_store.units import counted, format_bandwidth, format_duration, format_value

_POOR_USE = 0.6  # of the compute units, or of the lanes in each
_STALLED_PERCENT = 50
# Traffic that shows a kernel to be waiting for bandwidth.
_TRAFFIC_A_UNIT, _SMALL_UNITS_TRAFFIC = 2e9, 20e9


def kernels(study: Study) -> Iterator[Finding]:
    """Each shape on each device is judged by itself. Few can be worth a finding, so the rest are not looked at."""
    scene = study.scene
    chosen = (scene.cause == Cause.KERNELS) & scene.is_kernel & ~instrumented(scene)
    worth = []
    for own in scene.on_device.values():
        shape, running = picked(scene.shape, own), picked(study.trail.running, own) * picked(chosen, own)
        times = sums(shape, running)
        for number in np.flatnonzero(times > times.sum() // 10).tolist():
            if study.is_worth(times[number]):
                worth.append((own[(shape == number) & picked(chosen, own)], int(times[number])))
    measured = kernel_metrics(study.data, scene.start_ns, scene.end_ns) if worth else {}
    keys = {metric.name: key for key, metric in METRICS.items()}
    for own, time in worth:
        readings = {keys.get(reading.name, ""): reading.value for reading in measured.get(int(scene.name[own[0]]), [])}
        found = _geometry(study, own, time, readings) or _memory_bound(study, own, time, readings)
        if found and study.is_worth(found.saving_ns):
            yield found
        if "eu-stalled" not in readings and not study.caveats:
            study.caveats.append("No EU metrics were recorded, so whether kernels are bound by memory was not judged.")


def _compute_units(study: Study, own: Ints) -> int:
    units = study.data.tracks[study.scene.device[own[0]]].info.get("Compute units", "")
    return int(units) if units.isdecimal() else 0


def _has_small_units(study: Study, own: Ints) -> bool:
    """Intel's GPUs count each execution unit as a compute unit, and spread a work-group over several."""
    info = study.data.tracks[study.scene.device[own[0]]].info
    return "Intel" in info.get("Platform", "") and info.get("Type") != "CPU"


def _geometry(study: Study, own: Ints, time: int, readings: dict[str, float]) -> Finding | None:
    data, example = study.data, study.example(own)
    detail, name, units = data.detail[[example.row]], study.main_name(own), _compute_units(study, own)
    whole, local = (
        [n for n in sizes(data, detail, f"{side} size")[0].tolist() if n > 0] for side in ("global", "local")
    )
    multiple = int(data.details.column(detail, "preferred multiple")[0])
    if not whole or not units:
        return None
    items, group = math.prod(whole), math.prod(local)
    # Where the driver chose the local size, it can at best give each compute unit one preferred multiple.
    groups = -(-items // (group if local else max(multiple, 1)))
    figures: list[Figure] = [figure("Work-items", items, ""), figure("Compute units", units, "")]
    idle = ""
    if "eu-idle" in readings:
        figures.append(figure(METRICS["eu-idle"].name, readings["eu-idle"], "%"))
        idle = f" The EUs are {readings['eu-idle']:.0f}% idle while it runs."
    took = f"{name} ({format_duration(time)} in {counted(len(own), 'run')})"
    used = items / (units * max(multiple, 1)) if _has_small_units(study, own) else groups / units
    if used <= _POOR_USE and readings.get("eu-idle", 100) > 100 * (1 - _POOR_USE):  # busy EUs would disprove it
        size = f"{counted(groups, 'work-group')} of {group:,}" if local else f"only {counted(items, 'work-item')}"
        return Finding(
            code="few-work-groups",
            title=f"{name} has too few work-groups to fill the device",
            evidence=f"{took} has {size} for {units} compute units.{idle}{study.where(example.row)}",
            next_step=f"Split its work among more work-items, so that there are several times {units} work-groups.",
            saving_ns=int(time * (1 - used)),
            subject=name,
            count=len(own),
            figures=figures,
            example=example,
        )
    if local and multiple > 1 and (used := group / (-(-group // multiple) * multiple)) <= _POOR_USE:
        return Finding(
            code="poor-local-size",
            title=f"{name} has a local size that leaves lanes empty",
            evidence=f"{took} has {counted(group, 'work-item')} in each work-group, and the device runs them "
            f"{multiple} at a time, so {1 - used:.0%} of the lanes are empty.{idle}{study.where(example.row)}",
            next_step=f"Make the local size a multiple of {multiple}, or pass NULL to let the driver choose.",
            saving_ns=int(time * (1 - used)),
            subject=name,
            count=len(own),
            figures=[*figures, figure("Local size", group, ""), figure("Preferred multiple", multiple, "")],
            example=example,
        )
    return None


def _memory_bound(study: Study, own: Ints, time: int, readings: dict[str, float]) -> Finding | None:
    """The saving is what would be left if its EUs issued the same instructions without stalling."""
    stalled, active = readings.get("eu-stalled", 0), readings.get("eu-active", 100)
    read, written = readings.get("memory-read", 0), readings.get("memory-write", 0)
    units = _compute_units(study, own)
    enough = _SMALL_UNITS_TRAFFIC if _has_small_units(study, own) or not units else _TRAFFIC_A_UNIT * units
    if stalled < _STALLED_PERCENT or read + written < enough:
        return None
    name, example = study.main_name(own), study.example(own)
    each = (read + written) * float(np.median(study.scene.duration[own])) / 1e9
    shown = [key for key in ("eu-stalled", "eu-active", "memory-read", "memory-write") if key in readings]
    return Finding(
        code="memory-bound",
        title=f"{name} is bound by memory",
        evidence=f"During {name} ({format_duration(time)}) the EUs are {stalled:.0f}% stalled and {active:.0f}% "
        f"active, while memory is read at {format_bandwidth(read)} and written at {format_bandwidth(written)}: "
        f"{format_value(each, 'B')} for each launch.{study.where(example.row)}",
        next_step="Move fewer bytes: fuse passes over the same data, keep what is reused in local memory, use smaller "
        "types, and let neighbouring work-items touch neighbouring addresses.",
        saving_ns=int(time * stalled / (stalled + active)),
        subject=name,
        count=len(own),
        figures=[figure(METRICS[key].name, readings[key], METRICS[key].unit) for key in shown],
        example=example,
    )
