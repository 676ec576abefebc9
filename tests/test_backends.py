"""The GPU backends' decisions, given what torch would say of a card. tests/test_gpu.py meets real ones."""

import sys
from types import SimpleNamespace

import pytest
import torch

from harness.workload.backends import load_backend
from harness.workload.checks.test_speed import fitting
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


@pytest.mark.parametrize(
    ("target", "precision"), [("gfx900", "fp32"), ("gfx1030", "fp16"), ("gfx90a:sramecc+:xnack-", "bf16")]
)
def test_rocm_uses_only_native_half_precision(monkeypatch, target, precision):
    monkeypatch.setattr(torch.version, "hip", "7.2")
    pretend(monkeypatch, name="card", gcnArchName=target)
    assert load_backend("rocm").native_precision() == precision


def test_a_bf16_convolution_is_not_mistaken_for_one_that_avoids_cudnn(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "is_acceptable", lambda tensor: tensor.dtype in cudnn.CUDNN_TENSOR_DTYPES)
    assert load_backend("cuda").convolution_bypass(torch.zeros(1, dtype=torch.bfloat16)) is None


def test_a_small_card_accumulates_and_one_too_small_skips():
    def card_for(rows):
        def step(batch, parts):
            if len(batch) // parts > rows:
                raise RuntimeError("CUDA out of memory")

        return lambda: SimpleNamespace(step=step)

    batch = torch.zeros(8, 4, device="meta")
    assert [fitting(card_for(rows), batch)[1] for rows in (8, 3, 1)] == [1, 4, 8]
    with pytest.raises(pytest.skip.Exception):
        fitting(card_for(0), batch)


def test_musa_needs_capability_2_1_and_has_fp16_from_the_s4000(monkeypatch):
    def backend(capability):
        api = SimpleNamespace(get_device_capability=lambda _: capability, get_device_name=lambda _: "MTT")
        monkeypatch.setattr(torch, "musa", api, raising=False)
        return load_backend("musa")

    monkeypatch.setitem(sys.modules, "torch_musa", SimpleNamespace())
    assert [backend(capability).native_precision() for capability in ((2, 1), (2, 2))] == ["fp32", "fp16"]
    assert backend((2, 1)).identity().architecture == "2.1"
    with pytest.raises(RuntimeError, match=r"2\.1 at least"):
        backend((1, 1)).identity()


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
