"""Adds what only the device can say to a kernel's report."""

from collectors.kernels.base import Kernel
from trace_store.kernel_reports import KernelReport


def annotate(kernel: Kernel, report: KernelReport) -> None:
    """Changes the report in place. Call it once the program has ended, since it may run work on the device."""
