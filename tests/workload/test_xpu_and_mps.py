"""The backends for Intel and Apple, against the simulated card and against torch's real wheels for macOS."""

import ast
import re
import warnings
from pathlib import Path

import pytest
import torch
import yaml
from support import ROOT
from trial import trial

from harness.workload.backends import Backend, is_out_of_memory, load_backend, refuse_fallbacks
from harness.workload.backends.xpu import IntelIdentity
from harness.workload.libraries import LoadedVersions
from harness.workload.loss_scaling import LossScaler

# As aten/src/ATen/mps/MPSFallback.mm, the wheels for macOS and intel/torch-xpu-ops word them.
FALLBACKS = [
    "The operator 'aten::col2im' is not currently supported on the MPS backend and will fall back to run on the CPU.",
    "MPS: nonzero op is supported natively starting from macOS 14.0. Falling back on CPU.",
    "The matrix is too large (9 bytes); falling back to CPU.",
    "Aten Op fallback from XPU to CPU happends.",
    "The operator 'aten::dot on the XPU backend is falling back to run on the CPU.",
    "torch.geqrf op is using CPU fallback implementation on XPU.",
]


def on_simulated(toolkit, code="", **options):
    env = {"SIMULATED_TOOLKIT": toolkit, "SIMULATED_OPERATORS": Path("operators").absolute()}
    return trial(f"import simulated.others\n{code}", simulated=True, env=env, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("toolkit", "native"), [("mps", "fp16"), ("xpu", "bf16")])
def test_the_workload_passes_without_float64_and_with_torchs_own_signatures(toolkit, native):
    found = on_simulated(toolkit, precisions={"fp16": "training", "bf16": "logits", "fp32": ".*", native: ".*"})
    assert found.verdict.status == "pass", found
    assert {"training[fp16]", "logits[bf16]", "train-benchmark"} <= set(found.names("passed"))


@pytest.mark.slow
def test_an_operator_that_falls_back_to_the_cpu_fails_each_check_that_uses_it():
    code = f"""
import warnings
def falls_back(op, result, index):
    if op is card.aten.nll_loss_forward.default:
        warnings.warn({FALLBACKS[0]!r})
    return result
card.faults.result = falls_back"""
    found = on_simulated("mps", code, only="logits|loss|gradients", precisions=["fp32"])
    assert found.names("failed") == ["loss[fp32]", "gradients[fp32]"], found
    assert found.verdict.status == "fail" and "newer torch" in found.verdict.findings[0].fix


@pytest.mark.slow
@pytest.mark.parametrize(("size", "parts"), [(60e6, 1), (25e6, 2), (20e6, 4), (12e6, None)])
def test_an_intel_card_that_torch_cannot_cap_is_never_asked_for_more_than_it_has(size, parts):
    code = f"""
del simulated.others.api.set_per_process_memory_fraction
simulated.others.ARC_A770.total_memory = {size}
from workload.benchmarking import Probe
Probe.read = lambda *a, **k: []  # it takes more than this toy card has
torch.backends.cuda.enable_flash_sdp(False), torch.backends.cuda.enable_mem_efficient_sdp(False)
def lose_the_device(op, result, index):
    if card.state.held[index] > {size}:
        raise RuntimeError("UR_RESULT_ERROR_DEVICE_LOST")
    return result
card.faults.result = lose_the_device"""
    found = on_simulated("xpu", code, only="train-benchmark", precisions=["fp32"])
    assert not found.names("failed"), found
    assert [one.accumulation for one in found.evidence.benchmarks] == ([parts] if parts else [])


@pytest.mark.parametrize(
    ("version", "precision", "is_cut"),
    [("2.7.1", "fp16", False), ("2.8.0", "fp16", True), ("2.10.0", "bf16", True), ("2.10.0", "fp32", False)],
)
def test_a_mac_decodes_with_fewer_keys_where_its_kernel_overruns_a_buffer(monkeypatch, version, precision, is_cut):
    monkeypatch.setattr(torch, "__version__", version)
    assert (load_backend("mps").most_keys(precision) < 1024) == is_cut


def test_each_of_torchs_warnings_of_a_fall_back_becomes_an_error_and_no_other_does(monkeypatch):
    monkeypatch.setattr(torch, "set_warn_always", lambda _: None)
    with warnings.catch_warnings(record=True):
        refuse_fallbacks()
        for text in FALLBACKS:
            with pytest.raises(UserWarning):
                warnings.warn(text, stacklevel=1)
        warnings.warn("Falling back to CPU profiling only.", stacklevel=1)


@pytest.mark.parametrize("toolkit", ["mps", "xpu"])
def test_a_torch_without_the_toolkit_is_a_fault_and_never_runs_on_the_cpu_instead(toolkit):
    loaded = LoadedVersions({toolkit: "bundled"}, {})
    load_backend(toolkit).read_versions(loaded)
    assert "built without it" in loaded.faults[0]
    with pytest.raises(RuntimeError):
        load_backend(toolkit).prepare("fp32")


def test_our_loss_scaler_does_what_torchs_does_through_overflows_growth_and_a_resume(monkeypatch):
    monkeypatch.setattr("harness.workload.loss_scaling.GROWTH_STEPS", 3)
    scalers = [LossScaler(1024.0), torch.amp.GradScaler("cpu", init_scale=1024.0, growth_interval=3)]
    weights = [torch.nn.Parameter(torch.ones(3)) for _ in scalers]
    optimizers = [torch.optim.AdamW([weight], lr=0.1) for weight in weights]
    for step, gain in enumerate([1, 2, float("inf"), 1, 3, 1, 2, float("nan"), 1]):
        for scaler, weight, optimizer in zip(scalers, weights, optimizers, strict=True):
            optimizer.zero_grad()
            scaler.scale((weight**2).sum() * gain).backward()
            if step % 2:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
        assert torch.equal(*weights) and scalers[0].state_dict() == scalers[1].state_dict()
        scalers[0] = LossScaler(1.0)
        scalers[0].load_state_dict(scalers[1].state_dict())
    assert scalers[0].get_scale() == 512


@pytest.mark.parametrize(
    ("name", "model_id", "is_it"),
    [
        ("Intel(R) Graphics [0xe20b]", "e20b", True),
        ("Intel(R) Arc(TM) B580 Graphics", None, True),
        ("Intel(R) Arc(TM) B580 Graphics", "e209", False),
        ("Intel(R) Arc(TM) A770 Graphics", None, False),
        ("Intel(R) UHD Graphics 770", None, False),
    ],
)
def test_another_intel_gpu_is_not_taken_for_the_cells(name, model_id, is_it):
    assert IntelIdentity(name, model_id=model_id).matches({"name": "Intel Arc B580", "model_id": "e20b"}) == is_it


def test_both_devices_ways_to_run_out_of_memory_are_known():
    texts = ["MPS backend out of memory", "Invalid buffer size: 9.00 GB", "UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"]
    assert all(is_out_of_memory(RuntimeError(text)) for text in texts)


def read_from_wheel(version, names):
    from pypi_simple import PyPISimple
    from remotezip import RemoteZip

    files = PyPISimple().get_project_page("torch").packages
    (file,) = [one for one in files if re.match(rf"torch-{version}-cp311-.*macosx.*arm64", one.filename)]
    with RemoteZip(file.url, timeout=120) as wheel:
        return [wheel.read(name).decode() for name in names]


def has_kernel(functions, name, key):
    entry = functions[name]
    keys = ",".join(entry.get("dispatch", ()))
    if key in re.split(r",\s*", keys) or "Composite" in keys:
        return True
    return has_kernel(functions, entry["structured_delegate"], key) if "structured_delegate" in entry else not keys


@pytest.mark.large
@pytest.mark.end_to_end
@pytest.mark.parametrize("toolkit", ["mps", "xpu"])
def test_the_oldest_and_newest_wheels_have_each_function_and_each_kernel_that_a_cell_uses(toolkit):
    """The Python files are the same on every system. Before 2.15, XPU's kernels are listed in another repository."""
    found = on_simulated(toolkit, only="(?!sweep).*", precisions=["fp32", "fp16"])  # the sweep skips what is absent
    assert "training[fp16]" in found.names("passed") and not found.names("failed"), found
    operators = set(Path("operators").read_text().split())
    source = (ROOT / f"harness/workload/backends/{toolkit}.py").read_text()
    own = {node.name for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)}
    inherited = ast.parse((ROOT / "harness/workload/backends/__init__.py").read_text())
    for node in ast.walk(inherited):
        if isinstance(node, ast.FunctionDef) and hasattr(Backend, node.name) and node.name not in own:
            source += ast.unparse(node)
    called = set(re.findall(r"self\.api\.(\w+)\(", source))
    assert len(operators) > 40 and len(called) > 3
    for version in ("2.5.1" if toolkit == "mps" else "2.6.0", "2.16.0"):
        files = [f"torch/{toolkit}/__init__.py", "torchgen/packaged/ATen/native/native_functions.yaml"]
        module, listing = read_from_wheel(version, files)
        assert [name for name in called if f'"{name}",' not in module.partition("__all__")[2]] == []
        functions = {one["func"].partition("(")[0]: one for one in yaml.load(listing, yaml.CSafeLoader)}
        if toolkit == "mps" or version == "2.16.0":
            assert [name for name in sorted(operators) if not has_kernel(functions, name, toolkit.upper())] == []
