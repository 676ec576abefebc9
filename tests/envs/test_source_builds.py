"""Source packages and the project under the venv runner, and what decides a build."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import source_trees
from support import cells_of, expand, put_tool, write

from harness.envs.build_failures import build_failure
from harness.envs.build_system import read_build_system
from harness.envs.docker.recipe import make_recipe
from harness.envs.docker.registry import recipe_key
from harness.envs.prerequisites import accepted_gcc, inventory_script, missing_on_host, read_inventory
from harness.envs.source_builds import project_builds
from harness.envs.uv import THIS_PYTHON, Platform
from harness.envs.venv import VenvRunner
from harness.envs.wheelhouse import Wheelhouse
from harness.model.errors import HostError, StackError
from harness.model.progress import Log, Progress
from harness.vendors import VENDORS
from harness.vendors.nvidia import prepare_build
from harness.vendors.nvidia.toolchain import TOOLCHAIN

NO_TORCH = "torch: none\nchecks: test_it.py\n"


@pytest.fixture(autouse=True)
def own_check(in_an_empty_folder):
    write("test_it.py", "def test_it():\n    pass")


def cell_of(settings, device="cpu"):
    return expand(f"{NO_TORCH}devices: {device}\npython: '{THIS_PYTHON}'\n{settings}")[0]


def build(cell):
    log = Log(Progress())
    return VenvRunner().build(cell, False, log), log.text()


def ask(environment, code):
    return subprocess.run([environment.python, "-Ic", code], capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.compiler
def test_an_edit_rebuilds_only_the_project_in_the_same_environment_and_leaves_its_tree_alone():
    source_trees.sdist("index", "theirs", files={"seven.c": "int seven(void) { return 7; }"})
    project = source_trees.plain("mine", needs=["theirs"])
    dropped = write("mine/mine/dropped.py", "")
    cell = cell_of("project: mine\nindex: index")
    first, log = build(cell)
    assert "==> building theirs 1.0" in log and first.packages["theirs"] == "1.0"
    assert list(first.checked_packages) == ["mine", "theirs"]
    assert ask(first, "import ctypes, theirs; print(ctypes.CDLL(theirs.__path__[0] + '/libseven.so').seven())") == "7"
    assert "==> building" not in build(cell)[1]

    dropped.unlink()
    source_trees.plain("mine", answer=2, needs=["theirs"])
    second, log = build(cell)
    assert "==> building mine" in log and "theirs 1.0" not in log and "making the environment" not in log
    assert second.python == first.python and second.project_hash != first.project_hash
    assert ask(second, "import mine, importlib.util as u; print(mine.ANSWER, u.find_spec('mine.dropped'))") == "2 None"
    assert "another edit of the project" in VenvRunner().find(first.id, None)
    assert VenvRunner().find(second.id, None).id == second.id
    assert sorted(path.name for path in project.iterdir()) == ["backend.py", "mine", "pyproject.toml"]


@pytest.mark.slow
@pytest.mark.compiler
def test_a_compilers_error_fails_the_cell_and_no_earlier_build_stands_in_for_it():
    source_trees.plain("mine", files={"seven.c": "int seven(void) { return 7; }"})
    good, _ = build(cell_of("project: mine"))
    write("mine/seven.c", "int seven(void) { return sevn; }")
    (cell,) = cells_of("build", "--runner", "venv", code=1)
    assert (cell["status"], cell["stage"]) == ("fail", "build")
    assert cell["findings"][0]["cause"].startswith("The build of mine failed: seven.c:1:26: error: ")
    assert ask(good, "import importlib.util as u; print(u.find_spec('mine'))") == "None"


@pytest.mark.slow
def test_only_a_cells_build_variables_reach_the_build_and_tell_builds_apart(monkeypatch):
    source_trees.plain("mine")
    monkeypatch.setenv("CXXFLAGS", "-from-the-shell")
    cell = cell_of("project: mine\nenv: {CFLAGS: -O1, MAX_JOBS: '3', NCCL_DEBUG: INFO, BUILD_TOKEN: hunter2hunter2}")
    environment, _ = build(cell)
    seen = json.loads(ask(environment, "import mine; print(open(mine.__path__[0] + '/seen.json').read())"))
    assert (seen["CFLAGS"], seen["MAX_JOBS"]) == ("-O1", "3")
    assert not seen.keys() & {"CXXFLAGS", "NCCL_DEBUG", "BUILD_TOKEN"}
    assert build(cell_of("project: mine\nenv: {CFLAGS: -O1}"))[0].id == environment.id
    assert project_builds(cell_of("project: mine\nenv: {CFLAGS: -O2}"))[0].key != project_builds(cell)[0].key


def test_the_registrys_tag_follows_the_files_and_for_device_code_the_architectures():
    def tags():
        cell = cell_of("project: mine\ncuda: 12.8", "H100")
        return {recipe_key(replace(cell, architectures=(one,)), False, "amd64") for one in ("8.9", "9.0")}

    source_trees.plain("mine")
    (first,) = tags()
    source_trees.plain("mine", answer=2)
    (second,) = tags()
    source_trees.plain("mine", files={"twice.cu": source_trees.KERNEL})
    assert len({first, second, *tags()}) == 4


def test_a_toolchain_is_fetched_unless_the_base_or_the_cell_has_the_right_one(monkeypatch):
    def download(base_has, settings=""):
        put_tool(Path("cuda/bin").absolute(), "nvcc", f"echo 'Cuda compilation tools, release {base_has}, V0'")
        script = f"python={sys.executable}\n{inventory_script(THIS_PYTHON)}"
        present = read_inventory(subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout, "3.11")
        house = Wheelhouse(Platform.on_host(THIS_PYTHON, sys.executable), False, Log(Progress()))
        recipe = make_recipe(
            cell_of(f"project: mine\ncuda: 12.8\n{settings}", "H100"), "b", False, house, False, present
        )
        return next(layer.build.download for layer in recipe.layers if layer.build)

    monkeypatch.setenv("CUDA_HOME", str(Path("cuda").absolute()))
    source_trees.plain("mine", files={"twice.cu": source_trees.KERNEL})
    assert "cuda-nvcc-impl 12.8.*" in download("12.4").conda
    assert download("12.8") is None
    assert download("12.4", "env: {CUDA_HOME: /opt/cuda}") is None


@pytest.mark.slow
@pytest.mark.compiler
def test_an_nvcc_of_another_version_is_the_hosts_fault():
    source_trees.plain("mine", files={"twice.cu": source_trees.KERNEL})
    put_tool(Path("cuda/bin").absolute(), "nvcc", "echo 'Cuda compilation tools, release 12.4, V12.4.131'")
    cell = cell_of(f"project: mine\ncuda: 11.8\nenv: {{CXX: g++, CUDA_HOME: {Path('cuda').absolute()}}}", "T4")
    with pytest.raises(
        HostError, match=r"needs the nvcc of CUDA 11\.8, and the one at hand is of CUDA 12\.4"
    ) as caught:
        build(cell)
    assert "CUDA_HOME" in caught.value.fix


@pytest.mark.parametrize(
    ("architectures", "of_torch", "expected"),
    [
        (["8.9", "7.5"], "sm_80", "7.5 8.9"),
        (["8.7", "12.0"], "sm_80", "8.6 9.0+PTX"),  # both unknown to this nvcc
        ([], "sm_75 sm_80 sm_90 sm_120 compute_120", "7.5 8.0 9.0+PTX"),
        (["8.9", "any"], "sm_75 sm_80", "7.5 8.0+PTX 8.9"),
        (["6.1"], "", "7.5 8.0 9.0+PTX"),
    ],
)
def test_the_code_is_that_of_the_cards_and_else_torchs_own(monkeypatch, architectures, of_torch, expected):
    known = "sm_75\nsm_80\nsm_86\nsm_89\nsm_90\n"
    monkeypatch.setattr(prepare_build, "_output", lambda tool, *_: known if tool == "nvcc" else of_torch)
    assert prepare_build._targets(architectures, Path("nvcc")) == expected.split()


def test_an_older_gcc_is_asked_for_and_used_where_nvcc_refuses_the_usual_one(monkeypatch, tmp_path):
    put_tool(tmp_path / "bin", "g++", "echo 99")
    (tmp_path / "bin/cut").symlink_to("/usr/bin/cut")
    env = {"PATH": str(tmp_path / "bin")}
    needs = [accepted_gcc(TOOLCHAIN.newest_gcc("12.4"), "nvcc")]
    assert "g++ 13 or older" in missing_on_host(needs, sys.executable, env).cause
    put_tool(tmp_path / "bin", "g++-12", "echo 12")
    assert missing_on_host(needs, sys.executable, env) is None
    monkeypatch.setenv("PATH", env["PATH"])
    (folder,) = prepare_build._host_compiler(13, tmp_path / "gcc")
    assert Path(folder, "c++").resolve().name == "g++-12"


def test_rocm_builds_with_the_machines_own_hipcc_or_says_that_there_is_none(monkeypatch, tmp_path):
    variables = runpy.run_path(str(VENDORS["amd"].folder / "prepare_build.py"))["variables"]
    job = {"architectures": ["gfx1030", "gfx1100"], "toolkit_version": "7.2"}
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("ROCM_HOME", str(tmp_path))
    with pytest.raises(SystemExit, match="does not fetch"):
        variables(job, tmp_path)
    write(tmp_path / "bin/hipcc", "")
    assert variables(job, tmp_path)["PYTORCH_ROCM_ARCH"] == "gfx1030;gfx1100"


@pytest.mark.parametrize(
    ("setup", "files", "compiles", "needs_nvcc"),
    [
        ("setup(package_data={'': ['*.cu']})", ["kernels/late.cu"], False, False),
        ("setup(ext_modules=[Extension('a', ['a.c'])])", ["a.c"], True, False),
        ("setup(ext_modules=extensions())", ["csrc/a.cu"], True, True),
        ("setup(ext_modules=[CUDAExtension('a', ['a.cpp'])])", ["a.cpp"], True, True),
    ],
)
def test_compilers_come_only_for_a_build_that_compiles(setup, files, compiles, needs_nvcc):
    write("it/setup.py", setup)
    system = read_build_system("it", Path("it"), list(map(Path, files)), TOOLCHAIN)
    assert (system.compiles, bool(system.toolchain)) == (compiles, needs_nvcc)


@pytest.mark.parametrize("table", ["requires = 'x'", "requires = ['-e .']", "requires = [", "build-backend = 1"])
def test_a_faulty_build_system_is_named(table):
    write("it/pyproject.toml", f"[build-system]\n{table}")
    with pytest.raises(StackError, match=r"Cannot read \[build-system\] in the pyproject\.toml of it"):
        read_build_system("it", Path("it"), [], None)


@pytest.mark.parametrize(
    ("code", "output", "kind", "cause", "fix"),
    [
        (
            1,
            '/c/build/source/a.cu(9): error: identifier "x" is undefined\nRuntimeError: E',
            StackError,
            ": a.cu(9)",
            "Corr",
        ),
        (
            1,
            "nvcc fatal   : Unsupported gpu architecture 'compute_70'\nerror: x",
            StackError,
            "compute_70",
            "architectures",
        ),
        (1, "a.c:1:10: fatal error: png.h: No such file or directory", StackError, "png.h", "`setup`"),
        (1, "Traceback\nModuleNotFoundError: No module named 'Cython'", StackError, "Cython", "[build-system]"),
        (1, 'a.c:3:9: error: expected ;\n    3 |   puts("out of memory")', StackError, "expected ;", "Correct"),
        (1, "c++: fatal error: Killed signal terminated program cc1plus", HostError, "cc1plus", "MAX_JOBS"),
        (137, "", HostError, "Killed", "MAX_JOBS"),
        (1, "OSError: [Errno 28] No space left on device", HostError, "No space", "disk"),
    ],
)
def test_a_failure_has_its_decisive_line_and_the_right_party_to_blame(code, output, kind, cause, fix):
    error = build_failure("it", True, code, output)
    assert type(error) is kind and cause in error.cause and fix in error.fix


@pytest.mark.large
@pytest.mark.git
@pytest.mark.parametrize("backend", ["setuptools", "hatchling"])
def test_a_version_from_git_and_the_tracked_data_reach_the_wheel(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "cache"))
    tables = {
        "setuptools": 'build-system.requires = ["setuptools", "setuptools-scm"]\ntool.setuptools_scm = {}',
        "hatchling": 'build-system = {requires = ["hatchling", "hatch-vcs"], build-backend = "hatchling.build"}\n'
        'tool.hatch.version.source = "vcs"',
    }
    write("mine/pyproject.toml", f'project = {{name = "mine", dynamic = ["version"]}}\n{tables[backend]}')
    write("mine/src/mine/__init__.py", "")
    write("mine/src/mine/table.csv", "data")
    git = "git -c user.name=a -c user.email=a@example.org"
    subprocess.run(
        f"git init -q && git add . && {git} commit -qm a && git tag v3.1.4", shell=True, cwd="mine", check=True
    )
    environment, _ = build(cell_of("project: mine"))
    assert ask(environment, "import importlib.metadata as m; print(m.version('mine'))") == "3.1.4"
    assert ask(environment, "import mine; print(open(mine.__path__[0] + '/table.csv').read())") == "data"
