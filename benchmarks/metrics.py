"""GPU metrics: their truth and cost on a real GPU, and the speed of what is computed from them.

python benchmarks/metrics.py gpu [--seconds 60]     needs an NVIDIA GPU with 5 GiB
python benchmarks/metrics.py slowdown [--runs 9]    likewise
python benchmarks/metrics.py host
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
from metrics_workload import COPY_BYTES

from collectors.sources.base import Device, Options, Scene
from collectors.sources.gpu.command_times import CommandTimes
from collectors.sources.gpu.nvidia.cupti import gpus
from trace_store import formats
from trace_store.analysis.metrics import energy, kernel_metrics, metrics_during
from trace_store.data import TraceData
from trace_store.model import COMMAND, SAMPLE, Category, Track, rows
from trace_store.writer import TraceWriter

WORKLOAD = [sys.executable, str(Path(__file__).with_name("metrics_workload.py"))]


def run(*workload, trace=None, options=()):
    """The seconds that the workload's rounds took, and the sampler's share of a core meanwhile."""
    record = [sys.executable, "-m", "gpulane", "record", "--force", "-o", str(trace), *options, "--"] if trace else []
    process = psutil.Popen([*record, *WORKLOAD, *map(str, workload)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    readings, sampler = [], None
    while process.poll() is None:
        time.sleep(0.25)
        with suppress(psutil.Error):
            sampler = sampler or next((c for c in process.children() if ".counters" in " ".join(c.cmdline())), None)
            if sampler:
                readings.append((time.monotonic(), sum(sampler.cpu_times()[:2])))
    wall, used = np.subtract(readings[-2], readings[3]) if len(readings) > 6 else (1, np.nan)
    return float(process.stdout.readline()), used / wall


def counter(data, name):
    track = next(number for number, track in enumerate(data.tracks) if track.name == name)
    own = slice(*data.counter_first[track : track + 2])
    return data.counter_start[own], data.counter_value[own]


def area(samples, start, end):
    times, values = samples
    low, high = np.searchsorted(times, [start, end])
    return np.diff(np.clip(times[low - 1 : high + 1], start, end)) @ values[low - 1 : high]


def launches(data, name):
    found = [row for row in range(data.command_count) if data.names[data.name[row]] == name]
    return [(int(data.start[row]), int(data.end(row))) for row in found if not data.status[row]]


def report_truth(data):
    for name, readings in kernel_metrics(data, data.start_ns, data.end_ns).items():
        print(f"  {data.names[name]}:", ", ".join(f"{r.name} {r.value:.4g}" for r in readings))
    margin = 400_000  # the pauses around each kernel are longer
    for name in ("GPU memory reads", "GPU memory writes"):
        samples = counter(data, name)
        moved = np.array([area(samples, a - margin, b + margin) / 1e9 for a, b in launches(data, "copy")[1:]])
        errors = np.nanpercentile(100 * (moved / COPY_BYTES - 1), [0, 50, 100])
        print(f"  {name} of a copy, % off the truth: least, median, most {np.round(errors, 2)}")
    # The busy time in a window across a kernel's edge tells where the counters saw that edge.
    busy = counter(data, "GPU busy")
    offsets = np.array(
        [
            (margin - area(busy, a - margin, a + margin) / 100, area(busy, b - margin, b + margin) / 100 - margin)
            for a, b in launches(data, "arithmetic")[1:]
        ]
    )
    for label, part in (("first 10", offsets[:10]), ("last 10", offsets[-10:]), ("all", offsets)):
        middle, worst = np.nanmedian(part, axis=0) / 1e3, np.nanmax(np.abs(part)) / 1e3
        print(f"  metric edge − kernel edge, {label}: start {middle[0]:.1f}, end {middle[1]:.1f}, worst {worst:.1f} µs")
    lost = sum(d.count for d in data.manifest.diagnostics if d.code == "samples-lost")
    steps = np.diff(busy[0][1:-1])
    print(f"  {len(steps):,} samples over {(data.end_ns - data.start_ns) / 1e9:.1f} s, {lost} lost;", end=" ")
    print(f"{np.median(steps) / 1e3:.1f} µs apart, at most {steps.max() / 1e3:.1f}")
    print("  energy:", ", ".join(f"{r.name} {r.value:.0f} J" for r in energy(data, data.start_ns, data.end_ns)))


def on_gpu(folder, seconds):
    trace = folder / "long.gpulane"
    print("Default period")
    _, share = run("--rounds", int(seconds / 0.0147), "--pause", 0.002, trace=trace)
    report_truth(TraceData.open(trace))
    print(f"  sampler: {share:.2f} of a core; trace: {trace.stat().st_size / 1e6:.0f} MB")

    print("10 µs period")
    run("--rounds", 30, "--pause", 0.002, trace=folder / "fine.gpulane", options=["--metric-period", "10us"])
    report_truth(TraceData.open(folder / "fine.gpulane"))

    if find_spec("cupti"):
        print(f"NVIDIA's cupti-python with the same counters: {peer_share(TraceData.open(trace)):.2f} of a core")


def slowdown(folder, repeats):
    """The ways take turns, and each run is set against the unrecorded one of its turn."""
    ways = {"not recorded": {}, "--metric none": {"options": ["--metric", "none"]}, "default": {"options": []}}
    loads = {
        "Back-to-back kernels": ["--rounds", 60, "--no-upload"],
        "Tiny kernels, each waited for": ["--rounds", 15_000, "--tiny"],
    }
    for title, workload in loads.items():
        trace = folder / "timed.gpulane"
        took = np.array(
            [[run(*workload, trace=way and trace, **way)[0] for way in ways.values()] for _ in range(repeats)]
        )
        print(f"{title}: {np.median(took[:, 0]):.3f} s unrecorded. Slowdown in {repeats} turns: least, median, most")
        for way, against in ((1, 0), (2, 0), (2, 1)):
            percents = np.percentile(100 * (took[:, way] / took[:, against] - 1), [0, 50, 100])
            print(f"  {[*ways][way]} against {[*ways][against]}:", ", ".join(f"{one:+.2f}%" for one in percents))


def peer_share(data):
    """Decodes and evaluates as often as gpulane does, into no larger an image."""
    gpus()  # loads the version of CUPTI that the package needs
    from cupti.pm_sampling import Collector

    names = sorted({t.info["Counter"].split()[-1] for t in data.tracks if t.source == "CUPTI PM sampling"})
    collector = Collector()
    collector.enable()
    collector.configure(metrics=names, hardware_buffer_size=64 << 20, sampling_interval=100_000)
    collector.start()
    began = time.monotonic()
    for turn in range(100):
        if turn == 20:
            used = time.process_time()
        time.sleep(max(0, began + 0.05 * turn - time.monotonic()))
        list(collector.decode(582))
    share = (time.process_time() - used) / 4
    collector.stop()
    collector.disable()
    return share


def timed(label, action, count=1, unit="ms"):
    began = time.perf_counter()
    result = action()
    print(f"{label}: {(time.perf_counter() - began) / count * {'ms': 1e3, 'ns': 1e9}[unit]:.2f} {unit}")
    return result


def on_host(folder, commands=4_000_000, samples=600_000):
    random = np.random.default_rng(1)
    for queues in (1, 4):
        with TraceWriter(folder) as writer:
            device = writer.track(Track(name="Device", kind="group", role="device"))
            names = [writer.name(f"kernel {n}", Category.KERNEL) for n in range(9)] + [
                writer.name("read", Category.READ)
            ]
            for _ in range(queues):
                track = writer.track(Track(name="Queue", kind="queue", role="queue", parent=device))
                edges = np.cumsum(random.integers(1, 15_000 * queues, 2 * commands // queues))
                start, end, name = edges[::2], edges[1::2], random.choice(names, commands // queues)
                times = {"start": start, "end": end, "queued": start - 40_000, "submit": start}
                writer.add(rows(COMMAND, track=track, name=name, bytes=4096 * (name == names[-1]), **times))
            scene = Scene(writer, 0, int(end[-1]), devices={device: Device(name="", is_cpu=False, compute_units=1)})
            source = CommandTimes(folder, Options())
            timed(f"Tracks from command times, {queues} queues, a command", lambda: source.save(scene), commands, "ns")  # noqa: B023
            added = sum(
                len(block) for n in range(track + 2, len(writer.manifest.tracks)) for block in writer.read_back(n)
            )
            print(f"  {16 * added / commands:.2f} bytes a command")
            for n in range(10):
                track = writer.track(Track(name=f"Counter {n}", kind="counter", parent=device, period_ns=100_000))
                writer.add(rows(SAMPLE, track=track, start=np.arange(samples) * 100_000, value=random.random(samples)))
            writer.save(folder / "large.gpulane", overwrite=True)
    data = TraceData.open(folder / "large.gpulane")
    timed(f"Kernel means of 10 counters, {commands:,} commands", lambda: kernel_metrics(data, 0, data.end_ns))
    timed("Kernel means over 100 ms", lambda: kernel_metrics(data, 10**10, 10**10 + 10**8))
    timed("Means during one command", lambda: metrics_during(data, commands // 2))

    table = folder / "metrics.csv"
    header = [
        "GpuTime[ns]",
        "EuActive[%]",
        "EuStall[%]",
        *(f"Counter{n}[events]" for n in range(40)),
        "QueryBeginTime[ns]",
    ]
    values = random.integers(0, 10**6, (200_000, len(header)))
    values[:, 0], values[:, -1] = 50_000, 50_000 * np.arange(1, len(values) + 1)
    np.savetxt(table, values, "%d", ",", header=",".join(header), comments="")
    size = table.stat().st_size / 1e6
    timed(f"Import of a {size:.0f} MB metric CSV", lambda: formats.import_file(table, folder / "csv.gpulane", True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["gpu", "slowdown", "host"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--runs", type=int, default=9, help="of each timing")
    parser.add_argument("--keep", type=Path, help="a folder for the traces")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        if arguments.part == "slowdown":
            slowdown(folder, arguments.runs)
        else:
            on_gpu(folder, arguments.seconds) if arguments.part == "gpu" else on_host(folder)


if __name__ == "__main__":
    main()
