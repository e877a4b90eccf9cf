"""Adds what only the device can say to a kernel's report: its roof, and on NVIDIA the PTX and the registers."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from collectors.kernels import ptx
from collectors.kernels.base import CannotInspect, Kernel
from collectors.kernels.ceilings import ceilings_of
from collectors.kernels.device import on_device
from trace_store.kernel_reports import KernelReport, Measure

_Answer = TypeVar("_Answer")
_answers: dict[object, Any] = {}

_FROM_ASSEMBLER = "As NVIDIA’s assembler reports it for the kernel without instrumentation"
_REGISTERS = Measure(key="registers", title="Registers per work-item", meaning=_FROM_ASSEMBLER)
_SPILLS = Measure(key="spilled_bytes", title="Spill stores", unit="B", meaning=_FROM_ASSEMBLER)


def annotate(kernel: Kernel, report: KernelReport) -> None:
    """Changes the report in place. Call it once the program has ended, since it may run work on the device."""
    for what, add in (("The device’s roof could not be measured", _add_ceilings), ("There is no PTX", _add_ptx)):
        try:
            add(kernel, report)
        except CannotInspect as error:
            report.notes = [*report.notes, f"{what}: {str(error).splitlines()[0]}"]


def _add_ceilings(kernel: Kernel, report: KernelReport) -> None:
    is_simulator = "Oclgrind" in kernel.device.platform
    if report.totals.get("flops") and report.totals.get("global_bytes") and not is_simulator:
        report.ceilings = _once(kernel.device, lambda: ceilings_of(kernel))


def _add_ptx(kernel: Kernel, report: KernelReport) -> None:
    if "NVIDIA" not in kernel.device.platform or not kernel.source or not report.lines:
        return
    # A build that the driver finds in its cache skips the assembler, and so its report.
    uncached = replace(kernel, environment=(kernel.environment or dict(os.environ)) | {"CUDA_CACHE_DISABLE": "1"})
    program = kernel.source, kernel.options, kernel.headers
    key = kernel.device, kernel.folder, repr(program)
    compiled = _once(key, lambda: on_device(uncached, ptx.compile_with_lines, *program))
    instructions = ptx.lines_of(compiled.ptx, kernel.identity.name, [file.path for file in report.files])
    if not instructions:
        raise CannotInspect("the driver’s binary has no line numbers")
    for line in report.lines:
        line.assembly = "\n".join(instructions.get(line.place, []))
    if resources := ptx.resources_of(compiled.log, kernel.identity.name):
        report.measures = [*(own for own in report.measures if own not in (_REGISTERS, _SPILLS)), _REGISTERS, _SPILLS]
        report.totals = report.totals | {_REGISTERS.key: resources.registers, _SPILLS.key: resources.spilled_bytes}


def _once(key: object, ask: Callable[[], _Answer]) -> _Answer:
    """Many kernels share a program or a device, and a failure would take as long again for each."""
    if key not in _answers:
        try:
            _answers[key] = ask()
        except CannotInspect as error:
            _answers[key] = error
    if isinstance(_answers[key], CannotInspect):
        raise _answers[key]
    answer: _Answer = _answers[key]
    return answer
