"""Whole runs on the current runner. Each fault is injected into torch itself, through sitecustomize."""

import os
import shlex
from pathlib import Path

import pytest
from support import cells_of, outcomes, put_tool, stored_logs, write

from harness.runners.current import installed_stack

CURRENT = ("run", "--runner", "current", "--device", "cpu")
QUICK = (*CURRENT, "--profile", "quick")
NEEDS_A_CPU_BUILD = pytest.mark.skipif(installed_stack().toolkit != "cpu", reason="the installed torch is a GPU build")
PRELUDE = """
import ctypes, os, signal, time, torch, torch.nn.functional as F
def wrap(owner, name, change):
    real = getattr(owner, name)
    setattr(owner, name, lambda *a, **k: change(real, *a, **k))
"""


def run_with(fault, settings="", code=1):
    folder = write("fault/sitecustomize.py", PRELUDE + fault).parent.absolute()
    write("matrix.yaml", f"env: {{PYTHONPATH: '{folder}'}}\n{settings}")
    (cell,) = cells_of(*QUICK, code=code)
    return cell


def test_the_published_model_passes_and_counts_only_processed_tokens():
    (cell,) = cells_of(*CURRENT)
    assert (cell["status"], cell["weights"], set(outcomes(cell).values())) == ("pass", "published", {"passed"})
    assert "Thursday, Friday, Saturday" in cell["sample"]
    shapes = {b["name"]: (b["batch_size"], b["sequence_length"], b["tokens"]) for b in cell["benchmarks"]}
    assert shapes == {"train": (4, 128, 512), "generate": (1, 64, 64)}
    for benchmark in cell["benchmarks"]:
        assert benchmark["tokens_per_second"] == pytest.approx(benchmark["tokens"] / sorted(*benchmark["seconds"])[2])
        assert benchmark["peak_memory_bytes"] > 124e6 * 2
    assert cell["id"] in Path("reports/index.html").read_text()


def test_offline_without_weights_runs_a_seeded_model_and_says_so(tmp_path):
    (cell,) = cells_of(*CURRENT, "--offline", GPUMATRIX_CACHE=tmp_path / "empty")
    assert (cell["status"], cell["profile"], cell["weights"]) == ("pass", "standard", "seeded")
    assert "seeded weights" in Path("reports/index.html").read_text()


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_half_precision_is_checked_before_it_is_timed(dtype):
    write("matrix.yaml", f"dtype: {dtype}")
    (cell,) = cells_of(*QUICK)
    assert {"logits[fp32]", f"logits[{dtype}]", f"training[{dtype}]"} <= set(outcomes(cell))
    assert [benchmark["dtype"] for benchmark in cell["benchmarks"]] == [dtype, dtype]


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("wrap(F, 'layer_norm', lambda f, *a, **k: f(*a, **k) * 1.003)", "logits[fp32]"),
        ("wrap(F, 'scaled_dot_product_attention', lambda f, *a, **k: f(*a))", "logits[fp32]"),
        ("wrap(F, 'gelu', lambda f, *a, **k: f(*a, **k) * float('nan'))", "logits[fp32]"),
        ("torch.optim.AdamW.step = lambda self, closure=None: None", "training[fp32]"),
        ("wrap(F, 'gelu', lambda f, x, **k: f(x, **k).detach() + x - x.detach())", "training[fp32]"),
        ("wrap(torch.Tensor, 'argmax', lambda f, x, *a, **k: f(-x, *a, **k))", "generation[fp32]"),
        ("wrap(torch.Tensor, '__setitem__', lambda f, x, i, v: f(x, i, v * (v.size(2) > 1)))", "generation[fp32]"),
        ("wrap(F, 'conv2d', lambda f, x, w, **k: f(x, w.flip(-1), **k))", "convolution[fp32]"),
        ("wrap(torch.nn.Module, 'to', lambda f, m, _: f(m, 'meta'))", "device"),
        pytest.param("torch.version.cuda = '12.8'", "libraries", marks=NEEDS_A_CPU_BUILD),
        ("torch.__version__ = '2.1.0'", "libraries"),
    ],
)
def test_a_wrong_answer_fails_by_name_and_gets_no_speed(fault, check):
    cell = run_with(fault)
    assert (cell["status"], cell["stage"], cell["benchmarks"]) == ("fail", check, [])
    assert cell["findings"][0]["cause"].startswith(check)


def test_a_fault_in_half_precision_alone_is_caught():
    fault = "wrap(F, 'gelu', lambda f, x, **k: f(x, **k) * (1 if x.dtype == torch.float32 else 1.3))"
    found = outcomes(run_with(fault, "dtype: bf16"))
    assert (found["logits[fp32]"], found["logits[bf16]"]) == ("passed", "failed")


@pytest.mark.parametrize(
    ("death", "settings", "cause"),
    [
        ("ctypes.string_at(0)", "", "segmentation fault"),
        ("os._exit(0)", "", "ended early"),
        ("time.sleep(999)", "timeout: 30", "time limit of 30 s"),
    ],
)
def test_a_crash_or_hang_keeps_earlier_outcomes_and_names_the_check(death, settings, cause):
    cell = run_with(f"F.conv2d = lambda *a, **k: {death}", settings)
    assert (cell["status"], cell["stage"], cell["benchmarks"]) == ("fail", "convolution[fp32]", [])
    assert outcomes(cell)["generation[fp32]"] == "passed"
    assert cause in cell["findings"][0]["cause"]


def test_a_crash_in_the_last_benchmark_takes_the_first_ones_speed_away():
    cell = run_with("wrap(F, 'cross_entropy', lambda f, x, y: os.abort() if len(y) == 512 else f(x, y))")
    assert (cell["stage"], outcomes(cell)["generate-benchmark"], cell["benchmarks"]) == (
        "train-benchmark",
        "passed",
        [],
    )


@pytest.mark.parametrize("fault", ["os.kill(os.getpid(), signal.SIGKILL)", "__import__('pytest').skip('no')"])
def test_a_killed_or_skipped_check_is_neither_a_pass_nor_the_stacks_fault(fault):
    cell = run_with(f"F.conv2d = lambda *a, **k: {fault}", code=3)
    assert (cell["status"], cell["stage"], cell["benchmarks"]) == ("error", "convolution[fp32]", [])


def test_a_gpu_cell_never_falls_back_to_the_cpu():
    put_tool("bin", "nvidia-smi", "echo '0, GPU-aa, NVIDIA L4, 580.9, 8.9'")
    path = f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}"
    (cell,) = cells_of("run", "--runner", "current", "--device", "L4", "--profile", "quick", code=1, PATH=path)
    assert (cell["status"], cell["stage"], cell["driver"], cell["benchmarks"]) == ("fail", "device", "580.9", [])


def test_the_users_checks_run_and_can_fail_the_cell():
    write("a/test_mine.py", "def test_device(device, dtype):\n    assert device.type == 'cpu'")
    write("b/test_mine.py", "def test_sum():\n    assert 1 + 1 == 3")
    write("empty.py", "")
    write("matrix.yaml", "checks: [a/test_mine.py, b/test_mine.py, empty.py]")
    (cell,) = cells_of(*QUICK, code=1)
    found = outcomes(cell)
    assert [found[name] for name in ("test_mine.py::test_device", "test_mine.py::test_sum", "empty.py")] == [
        "passed",
        "failed",
        "failed",
    ]


@pytest.mark.parametrize("body", ["def test_it():\n    pytest.importorskip('absent')", "pytest.importorskip('absent')"])
def test_a_file_of_checks_that_all_skip_is_not_a_pass(body):
    write("test_mine.py", f"import pytest\n{body}")
    write("matrix.yaml", "checks: test_mine.py")
    (cell,) = cells_of(*QUICK, code=3)
    assert (cell["status"], cell["benchmarks"]) == ("error", [])
    assert "absent" in cell["findings"][0]["cause"]


def test_a_step_that_was_not_compiled_does_not_pass_as_compiled():
    write("matrix.yaml", "compile: true\nenv: {TORCHDYNAMO_DISABLE: 1}")
    (cell,) = cells_of(*QUICK, code=1)
    assert "ran eagerly" in cell["findings"][0]["cause"]


def test_a_workaround_in_the_shell_does_not_reach_the_cell_unrecorded():
    write("test_mine.py", "import os\ndef test_it():\n    assert 'HSA_OVERRIDE_GFX_VERSION' not in os.environ")
    write("matrix.yaml", "checks: test_mine.py")
    assert cells_of(*QUICK, HSA_OVERRIDE_GFX_VERSION="10.3.0")[0]["status"] == "pass"
    assert "Not passed on: HSA_OVERRIDE_GFX_VERSION" in stored_logs()


def test_the_reproduce_command_gives_the_same_cell_and_no_secret_is_stored():
    write("test_leak.py", "import os\ndef test_leak():\n    print('got', os.environ['MY_TOKEN'])")
    write(
        "my matrix.yaml", "modes: {a: , b: }\nchecks: test_leak.py\nworkaround: {note: n, env: {MY_TOKEN: s3cr3tvalue}}"
    )
    (first,) = cells_of(*QUICK, "-f", "my matrix.yaml", "--only", "*-b", PYTEST_ADDOPTS="-k nothing")
    (second,) = cells_of(*shlex.split(first["reproduce"])[1:])
    assert (second["id"], second["status"], second["profile"]) == (first["id"], "workaround", "quick")
    assert "got ***" in stored_logs()
    assert not any("s3cr3tvalue" in path.read_text() for path in Path("reports").rglob("*.*"))
