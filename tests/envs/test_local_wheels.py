"""A wheel from a folder counts by its content: for builds, locks, registries, --resume, --against and exec."""

import os
import shutil
from hashlib import sha256
from pathlib import Path

import pytest
from indexes import RUNNERS, serving
from stand_ins import wheel
from support import cells_of, expand, gpumatrix, invented, write

import harness
from harness.envs import local_wheels, sources
from harness.envs.docker.registry import recipe_key
from harness.envs.local_wheels import changed_wheels, used_by
from harness.envs.runners import Runners
from harness.envs.uv import Platform
from harness.envs.wheelhouse import Wheelhouse
from harness.model.errors import HostError
from harness.model.progress import Log, Progress
from harness.running.baseline import restore

FILE = "own-1.0-py3-none-any.whl"
MATRIX = "devices: cpu\ntorch: none\nchecks: test_mine.py\npackages: own\n"


@pytest.fixture(autouse=True)
def own_cache(request, quick, container_test, tmp_path, monkeypatch):
    if request.node.get_closest_marker("engine"):
        request.getfixturevalue("empty_cache"), request.getfixturevalue("mountable")
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "cache"))
    write("test_mine.py", "def test_it():\n    import own\n    assert own.WORKS == 1")


def built(works, folder="dist", version="1.0", requires=()):
    return wheel(folder, "own", version, {"own.py": f"WORKS = {works}"}, requires)


def house():
    return Wheelhouse(Platform("3.11"), False, Log(Progress()))


def installed(index, *flags):
    pins = house().pins(["own"], index, *flags)
    shutil.rmtree("site", ignore_errors=True)
    house().install(pins, index, "--target", str(Path("site").absolute()))
    return Path("site/own.py").read_text()


@pytest.mark.parametrize("way", ["pip", "variable", "uv.toml", "index", "file URL", "index on disk", "alone"])
def test_each_way_to_a_folder_gives_the_rebuilt_wheel(way, monkeypatch):
    folder = Path("dist").absolute()
    index = {"index": str(folder), "alone": str(folder), "file URL": folder.as_uri()}.get(way)
    if way == "pip":
        monkeypatch.setitem(sources.pip_settings(), "find-links", "dist")
    elif way == "variable":
        monkeypatch.setenv("UV_FIND_LINKS", "dist")
    elif way == "uv.toml":
        monkeypatch.delenv("UV_NO_CONFIG")
        write("uv.toml", "find-links = ['dist']\nno-index = true")
    elif way == "index on disk":
        monkeypatch.setenv("UV_INDEX", "mine=simple")
        write("simple/own/index.html", f'<a href="../../dist/{FILE}">{FILE}</a>')
    for works in (1, 0):
        built(works)
        assert installed(index, *(["--no-deps"] if way == "alone" else [])) == f"WORKS = {works}"


def test_a_rebuilt_wheel_brings_its_new_dependency_and_moves_no_other_pin(monkeypatch):
    for name in ("first", "second"):
        wheel("served", name, "1.0")
    built(1, requires=["first"])
    with serving(Path("served").absolute()) as address:
        monkeypatch.setenv("UV_DEFAULT_INDEX", address)
        before = house().pins(["own"], "dist")
        wheel("served", "first", "2.0"), built(1, requires=["first", "second"])
        after = house().pins(["own"], "dist")
    assert (after["first"], sorted(after)) == (before["first"], ["first", "own", "second"])
    wheel("dist", "unrelated", "1.0")
    assert house().pins(["own"], "dist") == after  # and no index is needed to tell
    Path("dist", FILE).unlink()
    with pytest.raises(HostError):
        Wheelhouse(Platform("3.11"), True, Log(Progress())).pins(["own"], "dist")


def test_a_result_knows_its_wheels_also_in_a_shell_that_does_not_name_the_folder(monkeypatch):
    monkeypatch.setattr(local_wheels, "LARGE_BYTES", 0)
    monkeypatch.setenv("UV_FIND_LINKS", "dist")
    (cell,) = expand(MATRIX)
    versions = {"own": "1.0"}
    content = built(1).read_bytes()
    result = invented("pass", runner="venv", packages=versions, local_wheels=used_by(cell, versions, None))
    assert result.local_wheels == {FILE: sha256(content).hexdigest()}
    monkeypatch.delenv("UV_FIND_LINKS")
    built(1), built(0, version="0.9")
    assert changed_wheels(result, cell) == []
    then = Path("dist", FILE).stat()
    os.utime(built(0), ns=(then.st_atime_ns, then.st_mtime_ns))  # as a reproducible build leaves it
    assert changed_wheels(result, cell) == [FILE]
    built(1), built(1, version="1.1")
    assert changed_wheels(result, cell) == [FILE.replace("1.0", "1.1")]
    shutil.rmtree("dist")
    assert changed_wheels(result, cell) == []


def test_a_registrys_tag_follows_the_content():
    keys = []
    for works in (1, 0, 1):
        built(works), wheel("dist", "unrelated", f"{len(keys)}")
        keys.append(recipe_key(expand(f"{MATRIX}index: dist")[0], False, "x86_64"))
    assert keys[0] == keys[2] != keys[1]


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.slow
def test_a_broken_rebuild_is_refused_by_exec_and_fails_a_resumed_run(runner):
    built(1), write("matrix.yaml", f"{MATRIX}index: dist")
    (old,) = cells_of("run", "--runner", runner)
    assert cells_of("run", "--runner", runner, "--resume")[0]["time"] == old["time"]
    assert gpumatrix("exec", "--", "true").returncode == 0
    built(0)
    done = gpumatrix("exec", "--", "true")
    assert (done.returncode, f"the wheel {FILE} is new or has been rebuilt" in done.stderr) == (3, True)
    (new,) = cells_of("run", "--runner", runner, "--resume", "--offline", code=1)
    assert new["status"] == "fail" and new["image_id"] != old["image_id"]


@pytest.mark.slow
def test_neither_a_baseline_nor_a_lock_takes_the_new_wheel_for_the_old():
    built(1), write("matrix.yaml", f"{MATRIX}index: dist")
    (old,) = harness.build(harness.Options(runner="venv"))
    options = harness.Options(runner="venv", locked=True)
    assert gpumatrix("lock", "--runner", "venv").returncode == 0
    built(0)
    (refused,) = harness.build(options)
    assert refused.status == "error" and f"{FILE} is not the file that the lock pins" in refused.findings[0].cause

    (cell,) = expand()
    log = Log(Progress())
    runners = Runners("venv", False)
    assert restore(old, cell, None, runners, log).environment.id == old.image_id
    runners.named("venv").remove_part(old.image_id)
    with pytest.raises(HostError, match="is not the file that it had"):
        restore(old, cell, None, runners, log)
    assert gpumatrix("lock", "--runner", "venv", "--upgrade").returncode == 0
    assert harness.build(options)[0].local_wheels[FILE] == sha256(Path("dist", FILE).read_bytes()).hexdigest()
