"""Hardware event counts as a pandas DataFrame."""

import pandas as pd

from trace_store.data import TraceData
from trace_store.formats.tabular import event_columns
from trace_store.tables import labels


def events(data: TraceData) -> pd.DataFrame:
    """`core` is -1 where the counters do not tell cores apart, and `value` is NaN where counting failed."""
    columns = event_columns(data).items()
    return pd.DataFrame(
        {name: labels(*column[:2]) if isinstance(column, tuple) else column for name, column in columns}
    )
