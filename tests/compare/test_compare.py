import json

import numpy as np
import pytest

import gpulane
from tests import opencl
from tests.compare.runs import noisy, write_run
from tests.support import run_gpulane
from trace_store.analysis.comparison import compare

MIXED = [50_000] * 9 + [5_000_000]


def verdicts(before, after, **options):
    return {found.name: found.verdict for found in compare([before], [after], **options).changes}


@pytest.mark.parametrize("seed", range(10))
def test_repeats_are_the_same_and_a_tenth_more_is_slower(tmp_path, seed):
    random = np.random.default_rng(seed)

    def run(name, factor):
        mixed = np.array(MIXED) * np.where(np.array(MIXED) > 10**6, factor, 1)  # only the large launches change
        kernels = {"one": noisy(random, 1e6 * factor), "mixed": noisy(random, mixed, 800), "other": noisy(random, 3e5)}
        return write_run(tmp_path / name, kernels)

    first, second, slowed = run("a", 1), run("b", 1), run("c", 1.1)
    assert set(verdicts(first, second).values()) == {"same"}
    assert verdicts(first, slowed) == {"one": "slower", "mixed": "slower", "other": "same"}
    assert verdicts(slowed, first) == {"one": "faster", "mixed": "faster", "other": "same"}


def test_more_launches_count_in_whole_runs_but_not_in_captures(tmp_path):
    short = write_run(tmp_path / "a", {"k": [10**6] * 50, "old": [10**6]})
    long = write_run(tmp_path / "b", {"k": [10**6] * 100_000, "fresh": [10**6]})
    capture = write_run(tmp_path / "c", {"k": [10**6] * 100}, info={"Trigger": "key"})
    assert verdicts(short, long) == {"k": "slower", "old": "gone", "fresh": "new"}
    assert compare([short], [long]).changes[0].change == pytest.approx(1999)
    assert verdicts(short, long, per_event=True)["k"] == verdicts(short, capture)["k"] == "same"


def test_one_launch_must_double_unless_runs_are_repeated(tmp_path):
    def runs(*durations):
        return [write_run(tmp_path / str(took), {"k": [took * 10**4]}) for took in durations]

    assert verdicts(*runs(100, 150)) == {"k": "same"}
    assert verdicts(*runs(100, 250)) == {"k": "slower"}
    assert compare(runs(100, 101, 99), runs(110, 111, 109)).changes[0].verdict == "slower"
    assert compare(runs(100, 120, 80), runs(110, 130, 90)).changes[0].verdict == "same"


def test_the_check_for_ci(tmp_path):
    for name, took in (("a", 10**6), ("b", 1_100_000)):
        (tmp_path / name).mkdir()
        write_run(tmp_path / name / "run.gpulane", {"k\x1b[2J": [took] * 50})
    write_run(tmp_path / "unrelated.gpulane", {"other": [5] * 50})

    def check(*arguments):
        return run_gpulane("compare", *arguments, cwd=tmp_path)

    failed = check("a", "b", "--fail-above", "5%")
    assert failed.returncode == 3 and r"k\x1b[2J +10.0%" in failed.stderr and "\x1b" not in failed.stdout
    assert [check(*pair, "--fail-above", limit).returncode for *pair, limit in ("ba0", "aa0", ("a", "b", 15))] == [
        0
    ] * 3
    assert "nothing in common" in check("a", "unrelated.gpulane", "--fail-above", 5).stderr
    assert "not a percentage" in check("a", "b", "--fail-above", "nan").stderr


def test_real_runs(tmp_path, work):
    program, environment = work
    for steps in (1000, 8000):
        opencl.record(tmp_path / f"{steps}.gpulane", program, steps, env=environment)
    finished = run_gpulane("compare", "1000.gpulane", "8000.gpulane", "--json", cwd=tmp_path)
    changes = {found["name"]: found for found in json.loads(finished.stdout)["changes"]}
    assert changes["add"]["verdict"] == "slower" and changes["add"]["count_after"] == 60
    assert changes["clBuildProgram"]["verdict"] == "too few"
    table = gpulane.open(tmp_path / "8000.gpulane").compare(gpulane.open(tmp_path / "1000.gpulane"))
    assert table.set_index("name").change["add"] == changes["add"]["change"]
    assert {found["section"] for found in changes.values()} == {"kernels", "transfers", "calls"}
