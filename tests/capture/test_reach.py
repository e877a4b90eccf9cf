"""Programs are reached however they find their loader, and in whichever process."""

import os
import subprocess
import sys
from pathlib import Path

import pyopencl
import pytest

from collectors.loader import find_loader
from tests.opencl import assert_causal, compile_program, drivers, warnings_of

BUNDLED_LOADER = next(Path(pyopencl.__file__).parent.glob(".libs/libOpenCL*"), None)


@pytest.fixture(scope="session")
def opener(built):
    return compile_program("opener", built / "opener", "-ldl")


def test_two_loaders_in_one_process_each_keep_their_platforms(record, opener, tmp_path):
    environment = drivers(tmp_path, "pocl", "oclgrind")
    command = [opener, "libOpenCL.so.1", BUNDLED_LOADER, "libOpenCL.so.1"]
    trace, finished = record(*command, env=environment)
    assert finished.stdout == subprocess.check_output(command, env=os.environ | environment, text=True)
    assert trace.calls().name.tolist() == ["clGetPlatformIDs"] * 3


@pytest.mark.parametrize("is_opened_first", [False, True])
def test_a_second_loader_that_is_only_handed_the_first_ones_queue(record, is_opened_first):
    """As CLBlast's is, under pyopencl. It is never asked for platforms, which is when it would start its layers."""
    opening = "flush = ctypes.CDLL('libOpenCL.so.1').clFlush"
    making = "queue = pyopencl.CommandQueue(pyopencl.create_some_context(False))"
    steps = [opening, making] if is_opened_first else [making, opening]
    script = "; ".join(["import ctypes, pyopencl", *steps, "print(flush(ctypes.c_void_p(queue.int_ptr)))"])
    trace, finished = record(sys.executable, "-c", script)
    names = trace.calls().name.tolist()
    assert (finished.stdout, names.count("clFlush")) == ("0\n", 1)
    assert "clGetPlatformIDs" not in names[names.index("clCreateContext") :]


@pytest.mark.parametrize("name", ["libOpenCL.so.1", "libOpenCL.so"])
def test_a_loader_that_ignores_layers_opened_by_name(record, opener, pocl, layerless_loader, name):
    trace, finished = record(opener, name, env=pocl | {"LD_LIBRARY_PATH": layerless_loader.parent})
    assert (finished.stdout, len(trace.calls())) == ("1\n", 1)


def test_a_loader_that_ignores_layers_on_the_programs_own_search_path(record, layerless_loader, tmp_path):
    flags = "-lOpenCL", f"-Wl,--disable-new-dtags,-rpath,{layerless_loader.parent}"
    trace, _ = record(compile_program("scenarios", tmp_path / "bundling", *flags), "launch", "4")
    assert len(trace.commands()) == 4


def test_a_loader_chosen_by_a_script_is_named_with_the_option_that_reaches_it(record, scenarios, layerless_loader):
    command = "sh", "-c", f"sleep 1 | LD_LIBRARY_PATH={layerless_loader.parent} {scenarios} loops"
    trace, finished = record(*command)
    assert f"--loader {layerless_loader}" in finished.stderr
    assert not len(trace.calls())
    trace, _ = record(*command, options=["--loader", layerless_loader])
    assert len(trace.commands())


def test_extension_pointers_are_traced_or_named(record, scenarios, stand_in):
    trace, finished = record(scenarios, "extensions", options=["--loader", stand_in("extension_driver")])
    assert finished.stdout == "copied\n"
    assert trace.commands()[["name", "bytes", "timed"]].to_numpy().tolist() == [["MemcpyINTEL", 64, True]]
    assert "looked up clEnqueueUnheardOfEXT, which" in warnings_of(trace)["untraced-extension"]


def test_scripts_forks_and_execs_share_one_trace_and_the_linker_leaves_no_mark(record, scenarios, pocl, tmp_path):
    script = tmp_path / "no interpreter line"
    script.write_text(f"/bin/true; {scenarios} forks; exec {scenarios} launch 11")
    script.chmod(0o700)
    trace, _ = record(script, env=pocl | {"POCL_CACHE_DIR": tmp_path / "cold"})
    assert sorted(trace.commands().groupby("pid").size()) == [3, 7, 11]
    assert trace.calls().pid.nunique() == 4
    assert trace.calls().groupby("pid").size().min() == 1  # the fork that did not exec
    assert set(trace.slices().pid) <= set(trace.calls().pid)
    assert_causal(trace)


def test_a_process_that_outlives_the_program_is_recorded_to_its_end(record, scenarios):
    trace, _ = record("sh", "-c", f"(sleep 0.3; exec {scenarios} launch 5) &")
    assert len(trace.commands()) == 5


def test_the_systems_loader_is_found(pocl):
    assert find_loader().name == "libOpenCL.so.1"
