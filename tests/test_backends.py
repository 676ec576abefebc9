"""The GPU backends' decisions, given what torch would say of a card. tests/test_gpu.py meets real ones."""

from types import SimpleNamespace

import pytest
import torch

from harness.workload.backends import load_backend
from harness.workload.toolkits import agrees


def pretend(monkeypatch, **properties):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(**properties))


@pytest.mark.parametrize(
    ("name", "major", "precision"),
    [("GTX 1080", 6, "fp32"), ("GTX 1660", 7, "fp32"), ("Tesla T4", 7, "fp16"), ("A100", 8, "bf16")],
)
def test_cuda_uses_only_native_half_precision(monkeypatch, name, major, precision):
    pretend(monkeypatch, name=name, major=major)
    assert load_backend("cuda").native_precision() == precision
    assert load_backend("cuda").precisions() == (["tf32", "fp16", "bf16"] if name == "A100" else ["fp16"])


@pytest.mark.parametrize(
    ("target", "precision"), [("gfx900", "fp32"), ("gfx1030", "fp16"), ("gfx90a:sramecc+:xnack-", "bf16")]
)
def test_rocm_uses_only_native_half_precision(monkeypatch, target, precision):
    monkeypatch.setattr(torch.version, "hip", "7.2")
    pretend(monkeypatch, name="card", gcnArchName=target)
    assert load_backend("rocm").native_precision() == precision
    assert load_backend("rocm").backward_precision("fp16") == ("bf16" if "gfx90a" in target else "fp16")


@pytest.mark.parametrize(("hip", "has_graphs"), [("5.2.21151-afdc89f8", False), ("5.4.22803", True), ("10.0", True)])
def test_an_old_rocm_is_not_asked_for_graphs(monkeypatch, hip, has_graphs):
    monkeypatch.setattr(torch.version, "hip", hip)
    assert load_backend("rocm").has_graphs() is has_graphs


def test_a_bf16_convolution_is_not_mistaken_for_one_that_avoids_cudnn(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "is_acceptable", lambda tensor: tensor.dtype in cudnn.CUDNN_TENSOR_DTYPES)
    assert load_backend("cuda").convolution_bypass(torch.zeros(1, dtype=torch.bfloat16)) is None


@pytest.mark.parametrize(
    ("declared", "loaded", "expected"),
    [
        ("9.10", "9.10.2", True),
        ("9.10.2.21", "9.10.2", True),
        ("2.2.0", "2.2.0a0", True),
        ("9.1", "9.10.2", False),
        ("9.10", "9.1.0", False),
        ("9.10.1", "9.10.2", False),
        ("12.8", "12", False),
        ("12.8", "", False),
    ],
)
def test_versions_agree_part_by_part(declared, loaded, expected):
    assert agrees(declared, loaded) is expected
