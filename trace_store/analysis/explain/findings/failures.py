"""Calls and commands that failed."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from trace_store.analysis.explain.findings.base import where
from trace_store.analysis.explain.ledger import Ledger
from trace_store.analysis.explain.lookups import example_at
from trace_store.analysis.explain.model import Finding
from trace_store.analysis.explain.spans import NONE, blocks, order_of


def failures(ledger: Ledger) -> Iterator[Finding]:
    """Programs ask for what may not be there, so queries that fail are left out."""
    data = ledger.data
    rows = ledger.calls(*ledger.failing)
    rows = rows[data.details.errors(data.detail[rows]) != 0]
    kinds = Counter[str]()
    _, first, counts = np.unique(
        data.details.errors(data.detail[rows]) << 24 | data.name[rows], True, return_counts=True
    )
    for row, count in zip(rows[first].tolist(), counts.tolist(), strict=True):
        kinds[f"{data.names[data.name[row]]} with {data.details[data.detail[row]].get('result')}"] = count
    if any(known.code == "failed-commands" for known in data.manifest.diagnostics):
        failed = np.concatenate(
            [NONE, *(b.start + np.flatnonzero(data.status[b] < 0) for b in blocks(data.command_count))]
        )
        failed = failed[(data.start[failed] >= ledger.start_ns) & (data.start[failed] <= ledger.end_ns)]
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
            evidence=f"These failed: {listed}{'; and more' * (len(kinds) > 4)}.{where(data, row)}",
            next_step="Check each call's result. Work that was refused was not done, so results may be wrong.",
            saving_ns=0,
            subject=data.names[data.name[row]],
            count=len(rows),
            example=example_at(data, row),
        )
