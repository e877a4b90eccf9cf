"""Planted races and overruns, their mended twins, and what Oclgrind says of both."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from collectors.kernels.tools.races import Races
from tests.kernels.support import Image, Local, run_tool
from tests.opencl import need

# Each bit of `bugs` plants one fault, so that one build serves all.
PLANTED = """\
void put(__global int *to, int index, int value) {
    to[index] = value;
}
__kernel void planted(__global int *data, __global int *total, __local int *tile, __global int *out, int bugs) {
    int id = get_global_id(0), own = get_local_id(0), last = get_local_size(0) - 1, near[4] = {1, 2, 3, 4};
    tile[own] = id + 1;
    if (bugs & 1)
        out[id] = tile[last - own];
    data[id] = id + 2;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (bugs & 2)
        out[id] = data[id - own + last - own];
    barrier(CLK_GLOBAL_MEM_FENCE);
    int sum = tile[last - own] + data[id - own + last - own];
    if (bugs & 4)
        sum += data[(id + last + 1) % get_global_size(0)];
    atomic_add(total, 1);
    if (bugs & 8 && id == 5)
        sum += *total;
    if (bugs & 16 && id == get_global_size(0) * 5 / 7)
        sum += data[get_global_size(0)];
    if (bugs & 32)
        sum += tile[own + 1];
    sum += near[id % 4 + (bugs & 64 && id == 3)];
    put(out, id, sum);
    if (bugs & 128 && id == 1)
        ((__global char *)out)[2] = 77;
}
"""
FAULTS = {
    0: set(),
    1: {("race", 6, 8)},
    2: {("race", 9, 12)},
    4: {("race", 9, 16)},
    8: {("race", 17, 19)},
    16: {("out-of-bounds", 4, 21)},
    32: {("out-of-bounds", 4, 23)},
    64: {("out-of-bounds", 5, 24)},
    128: {("race", 2, 27)},
}


def faults_of(report):
    return {(fault.kind, *sorted(place.line for place in fault.places)) for fault in report.faults}


def planted(bugs, items=128, tool=Races):
    data = np.zeros(items, np.int32)
    return run_tool(tool, PLANTED, "planted", (items,), (32,), data, data[:1], Local(128), data, np.int32(bugs)).report


@pytest.mark.parametrize("bugs", FAULTS)
def test_each_planted_fault_is_found_with_both_lines(bugs):
    assert faults_of(planted(bugs)) == FAULTS[bugs]


@pytest.mark.parametrize("bugs", FAULTS)
def test_oclgrind_finds_the_same(bugs, tmp_path):
    need("oclgrind-kernel")
    (tmp_path / "planted.cl").write_text(PLANTED)
    arguments = f"<size=512 fill=0>\n<size=4 fill=0>\n<size=128>\n<size=512 fill=0>\n<size=4> {bugs}\n"
    (tmp_path / "planted.sim").write_text(f"planted.cl\nplanted\n128 1 1\n32 1 1\n{arguments}")
    command = ["oclgrind-kernel", "--data-races", "--build-options", "-cl-opt-disable", "planted.sim"]
    text = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    theirs = {
        ("race", *sorted(lines)) if "data race" in error else ("out-of-bounds", lines[0])
        for error in re.split(r"\n(?=Invalid |\S+ data race)", text)[1:]
        if (lines := [int(line) for line in re.findall(r"At line (\d+)", error)])
    }
    # It does not name the line that declares an object.
    assert theirs == {fault if fault[0] == "race" else (fault[0], fault[2]) for fault in faults_of(planted(bugs))}


def test_a_launch_too_big_to_trace_has_every_overrun_found_and_says_what_was_searched():
    report = planted(1 + 2 + 4 + 16, items=7 << 18)
    assert faults_of(report) >= FAULTS[1] | FAULTS[2] | FAULTS[4] | FAULTS[16]
    messages = "\n".join(fault.message for fault in report.faults)
    assert f"Work-item {5 << 18} reads data[get_global_size(0)] at byte 7,340,032 of global data" in messages
    assert "No barrier between them has CLK_GLOBAL_MEM_FENCE" in messages
    assert 0 < report.totals["compared"] < 20
    assert not planted(0, items=7 << 18).faults


def test_arguments_that_share_memory_can_race():
    class Aliased(Races):
        """Has `from` begin one element into `to`, as a sub-buffer would."""

        def inspect(self, kernel):
            inspection = super().inspect(kernel)

            def shifted(step):
                def call(launch, *rest):
                    to, other = launch.arguments
                    return step(replace(launch, arguments=(to, replace(other, memory=to.memory, offset=4))), *rest)

                return call

            inspection.plan, inspection.collect = shifted(inspection.plan), shifted(inspection.collect)
            return inspection

    source = """__kernel void copy(__global int *to, __global const int *from) {
        int value = from[get_global_id(0)];
        to[get_global_id(0)] = value;
    }"""
    arguments = source, "copy", (16,), (16,), np.zeros(16, np.int32), np.zeros(16, np.int32)
    assert not run_tool(Races, *arguments).report.faults
    (fault,) = run_tool(Aliased, *arguments).report.faults
    assert "Work-item 1 writes" in fault.message and "the same memory as from" in fault.message


def test_swapped_pointers_and_copies_raise_no_alarm():
    source = """__kernel void scan(__global int *data, __local int *a, __local int *b) {
        int own = get_local_id(0);
        event_t copied = async_work_group_copy(a, data + get_group_id(0) * 16, 16, 0);
        wait_group_events(1, &copied);
        for (int step = 1; step < 16; step *= 2) {
            b[own] = a[own] + (own >= step ? a[own - step] : 0);
            barrier(CLK_LOCAL_MEM_FENCE);
            __local int *other = a; a = b; b = other;
        }
        data[get_global_id(0)] = a[own];
    }"""
    outputs, report = run_tool(Races, source, "scan", (32,), (16,), np.ones(32, np.int32), Local(64), Local(64))
    assert outputs[0].tolist() == 2 * list(range(1, 17))
    assert not report.faults and report.totals["compared"] == 100


def test_writes_to_images():
    source = """__kernel void halve(__write_only image2d_t out) {
        write_imagef(out, (int2)(get_global_id(0) / 2, get_global_id(1)), (float4)(get_global_id(0)));
    }"""
    report = run_tool(Races, source, "halve", (8, 3), (4, 1), Image(np.zeros((2, 4, 4), np.float32))).report
    assert faults_of(report) == {("race", 2, 2), ("out-of-bounds", 1, 2)}
    assert ", 2) of image out, which has 4 × 2 texels" in report.faults[0].message


def test_pointers_are_followed_so_that_an_overrun_into_a_neighbour_is_found():
    """Each pointer is moved right into `other`, wherever that lies."""
    source = """int one(__global int *p, long at) { return p[at]; }
    int either(__global const int p[], long at) { return p[at]; }
    __global int *row(__global int *p, long at) { return p + at; }
    int own(int *p, int at) { return p[at]; }
    __kernel void k(__global int *a, __global int *b, __global int *other, int bug) {
        long far = bug * (other - a); int sum = one(a + 1, far) + either(a, far) + either(b, 0);
        __global int *moved = 0, *chosen = sum ? &a[1] : a;
        moved = (__global int *)((__global char *)a + 4);
        sum += moved++[far];
        sum += chosen[far];
        sum += *row(a, far);
        int near[2] = {1, 2}, next[sizeof(near) / 4] = {3, 4}, early = own(near, 1 + bug) + next[bug];
        switch (early) { int skipped[2]; default: skipped[bug] = early; }
        a = a + far;
        b[1] = sum + *a;
    }"""
    arguments = source, "k", (1,), None, *[np.ones(4, np.int32)] * 3
    assert not run_tool(Races, *arguments, np.int32(0)).report.faults
    report = run_tool(Races, *arguments, np.int32(1)).report
    assert {fault.places[0].line for fault in report.faults} == {1, 2, 4, 9, 10, 11, 15}


def test_pointers_kept_in_memory_are_not_taken_for_what_holds_them():
    source = """typedef struct { int x, y; } point;
    typedef struct { __global int *p; __global point *at; } view;
    __kernel void k(__global int *a, __global int *b, __global point *c) {
        __global int *rows[2] = {a, b}, **first = rows, *changed = a, **where = &changed;
        __global point *points[1] = {c + get_global_id(0)};
        view own = {a, points[0]}, *seen = &own;
        *where = b;
        points[0]->x = vload2(0, rows[1]).y + changed[0];
        seen->at->y++;
        atomic_inc(own.p), atomic_inc(seen->p), atomic_inc(*first), atomic_inc(rows[0]);
    }"""
    outputs, report = run_tool(Races, source, "k", (8,), None, *[np.ones(16, np.int32)] * 3)
    assert (outputs[0][0], outputs[2].tolist()) == (33, [2] * 16)
    assert not report.faults and report.totals["count"] == 8 * 9


def test_generic_pointers_raise_no_alarm_where_the_driver_cannot_tell_their_space():
    source = """int get(int *p, int i) { return p[i]; }
    kernel void k(global int *a) { int *rows[2] = {a, a + 1}, *row = rows[a[0]], own[2] = {1, 2};
        *row = get(a, 3) + get(own, 1); }"""
    ran = run_tool(Races, source, "k", (1,), None, np.ones(4, "i4"), options="-cl-std=CL2.0", driver="intel")
    assert ran.outputs[0][1] == 3 and not ran.report.faults


def test_a_member_lies_behind_an_array_as_long_as_a_limit():
    source = """typedef struct { uchar bins[UCHAR_MAX - CHAR_MIN + 1]; int total; } tally;
    kernel void k(global tally *t) { t->total = 7; }"""
    outputs, report = run_tool(Races, source, "k", (1,), None, np.zeros(97, "i4"))
    assert outputs[0][96] == 7 and not report.faults


def test_a_pair_of_lines_is_one_fault_within_and_between_groups():
    source = "kernel void k(global int *out) { *out = get_global_id(0); }"
    (fault,) = run_tool(Races, source, "k", (8,), (4,), np.zeros(1, "i4")).report.faults
    assert "which no barrier orders" in fault.message
