"""No earlier pass stands in for a later failure, wherever a cell's current result is asked for."""

import json
import resource
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import permutations
from pathlib import Path

import pytest
from lab import started
from made_up import store, timed, times
from support import COMMAND, QUICK_CPU, environment, gpumatrix, invented, write

import harness
from harness.model.progress import Progress
from harness.model.result import Check, Run
from harness.results.comparison import judge_status
from harness.results.current import current, latest_results
from harness.results.store import UNREAD, Stored, load_all, recording
from harness.workload.manifest import SWEEP_SEED, SWEPT

OUT = Path("reports")
GREEN = "#1a7f37"
NOW = datetime.now(UTC)
RUN = ("run", *QUICK_CPU, "--runner", "current")


def at(status, days, **fields):
    """Return a result that was measured that many days from now."""
    return invented(status, **{"profile": "standard"} | fields).model_copy(update={"time": NOW + timedelta(days)})


def record(*results, out=OUT):
    for result in results:
        with recording(Path(out)) as recorder:
            path = recorder.add(result, "").path
    return path


def statuses(out=OUT):
    stored = load_all(Path(out), Progress())
    return [item.result.status for item in current(stored)], [result.status for result in latest_results(stored)]


def table():
    harness.render_report()
    return json.loads((OUT / "table.json").read_text())["cells"]


def green_badges():
    return [path.name for path in (OUT / "badges").rglob("*.svg") if GREEN in path.read_text()]


@pytest.mark.parametrize("clocks", [*permutations((-9, -5, -1)), (1, 0, -1), (0, 400, 0.001), (-1, 2, 1)])
@pytest.mark.parametrize("history", [("pass", "pass", "fail"), ("fail", "fail", "pass"), ("pass", "fail", "pass")])
def test_the_result_that_was_stored_last_counts_whatever_the_clocks_said(clocks, history):
    record(*(at(status, days) for status, days in zip(history, clocks, strict=True)))
    assert statuses() == ([history[-1]], [history[-1]])


def test_between_folders_that_never_met_a_wrong_clock_is_not_green():
    record(at("pass", 1), out="reports/results/fast")
    record(at("fail", 0), out="reports/results/right")
    assert statuses() == (["fail"], ["fail"])
    record(at("pass", -2), at("fail", -9000), out="slow/results/a")
    record(at("pass", -3), out="slow/results/b")
    assert statuses("slow") == (["fail"], ["fail"])


def test_a_clock_that_was_years_ahead_does_not_keep_a_later_pass_on_top():
    record(at("fail", 9000), at("pass", -2), out="reports/results/a")
    record(at("fail", -1), out="reports/results/b")
    assert statuses() == (["fail"], ["fail"])


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:99], lambda text: "", lambda text: text.replace('"format": 1', '"format": 2')],
)
@pytest.mark.parametrize("pass_is_dated", [-1, 1])
def test_no_pass_outlives_a_later_result_that_cannot_be_read(damage, pass_is_dated):
    record(at("pass", -2, id="cpu-other"))
    file = record(at("pass", pass_is_dated), at("fail", -0.001, host="two"))
    file.write_text(damage(file.read_text()))
    assert statuses() == (["error", "pass"], ["error", "pass"])
    assert [cell["status"] for cell in table()] == ["error", "pass"] and green_badges() == ["cpu-other.svg"]
    record(at("pass", 0))
    assert statuses()[0] == ["pass", "pass"] and table() and len(green_badges()) == 4


def test_a_cell_whose_only_result_cannot_be_read_keeps_the_summary_from_green():
    record(at("pass", -1, id="cpu-other"))
    record(at("fail", -1)).write_text("")
    assert len(table()) == 1 and green_badges() == ["cpu-other.svg"]
    assert invented("fail").id in (OUT / "index.html").read_text()


def test_a_site_does_not_stay_green_when_nothing_can_be_read_any_more():
    file = record(at("pass", -1))
    assert table() and green_badges()
    file.write_text("")
    assert not table() and not green_badges()


def test_a_failure_in_one_profile_replaces_a_pass_in_the_other():
    record(at("pass", -2), at("fail", -1, profile="quick"))
    assert statuses() == (["fail"], ["fail"])


@pytest.mark.parametrize(
    ("history", "status", "rows"),
    [
        ([("pass", "570"), ("pass", "580")], "pass", {("pass", "570"), ("pass", "580")}),
        ([("pass", "570"), ("fail", "580")], "disagree", {("pass", "570"), ("fail", "580")}),
        ([("pass", "570"), ("pass", "580"), ("fail", "570")], "disagree", {("fail", "570"), ("pass", "580")}),
        ([("pass", "570"), ("pass", "580"), ("fail", None)], "fail", {("fail", None)}),
    ],
)
def test_evidence_with_one_driver_does_not_drop_that_with_another(history, status, rows):
    record(*(at(said, day - 9, driver=driver, vendor="nvidia") for day, (said, driver) in enumerate(history)))
    (cell,) = table()
    assert (cell["status"], {(one["status"], one["driver"]) for one in cell["results"]}) == (status, rows)
    assert len((OUT / "table.csv").read_text().splitlines()) == 1 + len(rows)
    assert ("drivers disagree" in (OUT / "index.html").read_text()) == (status == "disagree")


def test_each_runner_keeps_its_pass_for_training_until_any_of_them_fails():
    stored = [Stored(at("pass", -3, runner="venv"), Path()), Stored(at("pass", -2, runner="docker"), Path())]
    assert len(current(stored, apart=["runner"])) == 2
    failed = Stored(at("fail", -1, runner="current"), Path())
    assert current([*stored, failed], apart=["runner"]) == [failed]


def test_the_cell_of_a_card_that_was_not_found_leaves_the_table_once_one_is_measured():
    gpu = {"vendor": "nvidia", "driver": "580", "id": "t4", "device": "T4"}
    record(at("pass", -3, **gpu), at("untested", -2, vendor="nvidia", id="any", device="any", profile=None))
    assert [cell["id"] for cell in table()] == ["any", "t4"]
    record(at("pass", -1, **gpu))
    assert [cell["id"] for cell in table()] == ["t4"] and len(list((OUT / "cells").iterdir())) == 1


def of_run(number, cells, source="matrix", spared=(), **fields):
    run = Run(id=str(number), command="run", source=source, spared=list(spared))
    return [timed(day=number, id=cell, mode=cell, run=run, **fields) for cell in cells]


@pytest.mark.parametrize(
    ("later", "code"),
    [
        (of_run(2, "a"), 1),
        (of_run(2, "a", source="other flags"), 1),
        (of_run(2, "a", host="the next CI machine"), 1),
        (of_run(2, "ab"), 0),
        (of_run(2, "a", spared="b"), 0),  # --only, --shard or --resume
        (of_run(2, "c", source="another matrix"), 0),
        (of_run(2, "c", host="two", device="T4"), 0),  # `auto` gives it other cells
    ],
)
def test_a_result_left_by_an_earlier_run_does_not_hide_that_its_cell_has_vanished(later, code):
    gate = harness.compare(store("base", *of_run(0, "ab")), store("new", *of_run(1, "ab"), *later))
    assert gate.exit_code() == code
    assert [row.cell for row in gate.comparisons if "An earlier run left" in row.reason] == (["b"] if code else [])


def test_narrower_flags_do_not_take_a_new_cells_failure_back():
    first = [*of_run(1, "a"), *of_run(1, "b", status="fail")]
    assert harness.compare(store("base", *of_run(0, "a")), store("new", *first, *of_run(2, "a", "narrower"))).regressed


@pytest.mark.parametrize("status", ["pass", "fail"])
def test_a_build_does_not_replace_what_a_run_without_torch_found(status):
    run = Run(id="1", command="run", source="")
    record(at(status, -2, profile=None, workload="w", run=run), at("built", -1, profile=None, workload="w"))
    assert statuses() == ([status], [status])


def test_a_copy_of_the_baseline_does_not_stand_for_a_run():
    base = of_run(0, "ab")
    gate = harness.compare(store("base", *base), store("new", *base, *of_run(1, "a", spared="b")))
    assert gate.exit_code() == 3 and "result of b: it has not run again" in gate.warnings[0]


def test_a_run_that_was_cut_short_does_not_become_the_baseline():
    store("base", timed(), timed(times(0.5), 1, unfinished=True))
    assert harness.compare("base", store("new", timed(times(0.5), 2))).regressed


FLAKY = "import os\n\n\ndef test_it():\n    assert not os.path.exists({!r})"


@pytest.fixture
def passed_then_broken(untimed):
    """Return the file of a real pass. The cell fails from now on, with no change to its matrix."""
    write("test_mine.py", FLAKY.format(str(Path("broken").absolute())))
    write("matrix.yaml", "checks: test_mine.py")
    assert gpumatrix(*RUN).returncode == 0 == gpumatrix("exec", "true").returncode
    Path("broken").touch()
    return next((OUT / "results").glob("*.json"))


@pytest.mark.slow
def test_every_command_sees_a_failure_after_a_pass_from_tomorrow_also_once_its_file_is_cut(passed_then_broken):
    data = json.loads(passed_then_broken.read_text())
    write("base/results/pass.json", json.dumps(data))
    passed_then_broken.write_text(json.dumps(data | {"time": (NOW + timedelta(1)).isoformat()}))
    assert gpumatrix(*RUN).returncode == 1
    commands = (*RUN, "--resume"), ("compare", "base", "reports", "--strict"), ("exec", "true")
    assert [gpumatrix(*command).returncode for command in commands] == [1, 1, 3]
    assert table()[0]["status"] == "fail" and not green_badges()

    (failure,) = set((OUT / "results").glob("*.json")) - {passed_then_broken}
    failure.write_text(failure.read_text()[:500])
    assert "cannot be read" in gpumatrix("exec", "true").stderr and table() and not green_badges()
    Path("broken").unlink()
    done = gpumatrix(*RUN, "--resume", "--strict")
    assert done.returncode == 0 and "kept from" not in done.stderr
    assert gpumatrix("exec", "true").returncode == 0 and green_badges()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_failure_in_a_run_that_is_then_ended_still_ends_the_pass(number):
    hang = "\n\n\ndef test_later():\n    __import__('time').sleep(600 * os.path.exists({!r}))"
    write("test_mine.py", (FLAKY + hang).format(*[str(Path("broken").absolute())] * 2))
    write("matrix.yaml", "devices: cpu\ntorch: none\nchecks: test_mine.py")
    assert gpumatrix("run", "--runner", "current").returncode == 0
    Path("broken").touch()
    with started("run", "--runner", "current") as run:
        assert any("test_later" in line for line in run.stderr)
        run.send_signal(number), run.communicate()
    assert statuses() == (["error"], ["error"]) and table() and not green_badges()
    assert "might be a failure" in gpumatrix("exec", "true").stderr


def test_a_pass_does_not_stand_for_an_own_module_that_was_edited_since():
    write("lib/mine/__init__.py", "from deeper import X"), write("lib/deeper.py", "X = 1"), write("lib/other.py", "")
    write("test_mine.py", "import os, mine\n\n\ndef test_it():\n    assert mine.X == 1")
    write("matrix.yaml", f"devices: cpu\ntorch: none\nchecks: test_mine.py\nenv: {{PYTHONPATH: {Path.cwd()}/lib}}")
    assert gpumatrix("run", "--runner", "current").returncode == 0
    write("lib/other.py", "unrelated = True")
    assert gpumatrix("exec", "true").returncode == 0
    write("lib/deeper.py", "X = 22")
    assert [gpumatrix(*words).returncode for words in (["exec", "true"], ["run", "--runner=current", "--resume"])] == [
        3,
        1,
    ]


def test_a_failure_that_cannot_be_stored_still_ends_the_pass():
    record(at("pass", -1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with recording(OUT) as recorder, pytest.raises(harness.GpumatrixError, match="Cannot write"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            recorder.add(at("fail", 0), "its log")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [item.result.stage for item in current(load_all(OUT, Progress()))] == [UNREAD]


@pytest.mark.slow
def test_exec_refuses_after_a_failure_that_met_a_full_disk(passed_then_broken):
    script = """
        cp -r reports/results kept
        mount -t tmpfs -o size=1m none reports/results || exit 77
        cp kept/* reports/results
        cat /dev/zero > reports/results/filler
        "$@"
        rm reports/results/filler
        "$1" -m harness exec true
    """
    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *COMMAND, *RUN],
        capture_output=True,
        text=True,
        env=environment(),
    )
    if done.returncode == 77 or done.stderr.startswith("unshare"):
        pytest.skip("This user may not mount a small disk.")
    assert done.returncode == 3 and "No space left" in done.stderr and "cannot be read" in done.stderr


@pytest.mark.parametrize(("seed", "left"), [("2", ["pass"]), (None, ["partial", "pass"])])
def test_only_its_own_seed_takes_a_wrong_answer_of_the_sweep_back(seed, left):
    def with_seed(result, seed):
        settings = result.settings.model_copy(update={"env": {SWEEP_SEED: seed} if seed else {}})
        return result.model_copy(update={"settings": settings})

    wrong = Check(name="sweep[products-fp32]", outcome="failed", feature=SWEPT)
    old = with_seed(at("partial", -2, checks=[wrong]), "2")
    new = with_seed(at("pass", -1), seed)
    assert judge_status(old, new)[0] == ("improved" if seed else "not-comparable")
    record(old, new)
    assert statuses()[0] == left
    assert [cell["status"] for cell in table()] == left[:1]
