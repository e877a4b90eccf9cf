import pytest

from benchmarks import synthetic
from trace_store.analysis import explain
from trace_store.data import TraceData
from trace_store.errors import GpulaneError


def test_a_range_too_large_for_the_memory_is_refused_and_a_shorter_one_explained(tmp_path, monkeypatch):
    synthetic.generate(tmp_path / "t.gpulane", 20_000)
    data = TraceData.open(tmp_path / "t.gpulane")
    monkeypatch.setattr(explain.os, "sysconf", {"SC_PHYS_PAGES": 100, "SC_PAGE_SIZE": 4096}.get)
    for ask in (lambda: explain.explain(data), lambda: explain.what_if(data, {"kernels": 2})):
        with pytest.raises(GpulaneError, match=r"20,000 events .* has 400 KiB; select a shorter range"):
            ask()
    assert explain.explain(data, end_ns=data.start_ns + (data.end_ns - data.start_ns) // 10).explanation.bound_by
