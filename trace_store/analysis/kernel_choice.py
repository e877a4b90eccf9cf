"""Applies kernel filters to a saved trace."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from trace_store.analysis.kernel_findings import identity_text
from trace_store.analysis.kernel_launches import SIMD, hashes_of, inspected_launches
from trace_store.data import TraceData
from trace_store.errors import GpulaneError
from trace_store.kernel_filters import KernelFilter
from trace_store.kernel_reports import Identity, KernelReport
from trace_store.model import Category, Ints
from trace_store.units import counted

_NOT_ALWAYS_KNOWN = {"simd": "SIMD width", "hash": "hash"}
_MOST_LISTED = 40
_START = r"[\"']?[IX]\s*:|--(?:filter|rt_kernels_only|skip_rt_kernels)\b"
_FLAGS = {"--filter": "", "--skip_rt_kernels": "", "--rt_kernels_only": "X:type:CS"}


def looks_like_filters(text: str) -> bool:
    return bool(
        re.match(r"\s*([IX]:(name|subname|type|simd|hash):|--(filter |(rt_kernels_only|skip_rt_kernels)))", text)
    )


def split_filters(text: str) -> list[str]:
    """From one line, in which a space is AND. It may be pasted from a command line."""
    parts = re.split(rf"(?<![,\s])\s+(?={_START})", text.strip(), flags=re.IGNORECASE)
    filters = (_FLAGS.get(part, re.sub(r"^--filter[\s=]+", "", part).strip("\"'")) for part in parts)
    return [*filter(None, filters)]


class KernelChoice:
    """`names` marks the name ids of the kernels that are taken, and `remarks` is what the user should be told."""

    def __init__(self, data: TraceData, filters: Iterable[str]) -> None:
        self._data, self.filters = data, [filters] if isinstance(filters, str) else list(filters)
        self._filter, self._inspected = KernelFilter(self.filters), inspected_launches(data)
        reported = defaultdict(list)
        for identity in dict.fromkeys(report.identity for report in self._inspected.reports):
            reported[identity.name].append(identity)
        ids = np.flatnonzero(data.categories == Category.KERNEL).tolist()
        builds = {name: reported.get(data.names[name]) or [Identity(name=data.names[name])] for name in ids}
        self._seen = [identity for own in builds.values() for identity in own]
        self.remarks = self._check_properties()

        self.names = np.zeros(len(data.names), bool)
        self._divided: list[int] = []  # names of which only some builds are taken
        for name, own in builds.items():
            taken = [*map(self._filter.takes, own)]
            self.names[name] = any(taken)
            self._divided += [name] * (any(taken) and not all(taken))
        if self._divided:
            names = ", ".join(data.names[name] for name in self._divided[:_MOST_LISTED])
            self.remarks.append(f"only some builds of {names} match, but the timeline and metrics go by name alone")
        if not self.names.any():
            self.remarks.append(self._nothing_matches())

    @property
    def reports(self) -> list[KernelReport]:
        return [report for report in self._inspected.reports if self._filter.takes(report.identity)]

    @cached_property
    def rows(self) -> Ints | None:
        """The launches that are taken, or None where `names` says it all."""
        if not self._divided:
            return None
        data = self._data
        rows = np.flatnonzero(self.names[data.name[: data.command_count]])
        simd = np.maximum(data.details.column(data.detail[rows], SIMD), 0)
        builds, which = np.unique(
            np.rec.fromarrays([data.name[rows], simd, hashes_of(data, rows)]), return_inverse=True
        )
        identities = (Identity(name=data.names[name], simd=simd, hash=own) for name, simd, own in builds.tolist())
        taken: Ints = rows[np.array([*map(self._filter.takes, identities)], bool)[which]]
        return taken

    def _check_properties(self) -> list[str]:
        remarks = []
        for key, title in _NOT_ALWAYS_KNOWN.items():
            lacking = sum(not getattr(identity, key) for identity in self._seen) * (key in self._filter.properties)
            if lacking and lacking == len(self._seen):
                raise GpulaneError(f"this trace has no kernel’s {title}; filter by name or subname, or record it anew")
            if lacking:
                remarks.append(f"the {title} of {counted(lacking, 'kernel')} is not known, so no {key} value is theirs")
        return remarks

    def _nothing_matches(self) -> str:
        if not self._seen:
            return "no kernel matches the filter: the trace has no kernels"
        listed = [own.name + f" ({identity_text(own)})" * bool(own.hash) for own in self._seen[:_MOST_LISTED]]
        more = f"; and {len(self._seen) - len(listed):,} more" * (len(self._seen) > len(listed))
        return f"no kernel matches the filter. The trace has: {'; '.join(listed)}{more}"


def choose_kernels(data: TraceData, filters: Iterable[str]) -> KernelChoice | None:
    """None without filters."""
    return KernelChoice(data, filters) if filters else None
