"""Each attention kernel, forced in turn."""

from __future__ import annotations

import pytest
import torch

from ..attention import (
    SWITCHES,
    attention_answers,
    attention_reference,
    has_switch,
    kernel_applies,
    only_kernel,
    operands,
)
from ..backends.base import DTYPES, Backend
from ..judge import Judge
from ..model import FUSED_ATTENTION


@pytest.mark.check("attention")
@pytest.mark.parametrize("kernel", SWITCHES)
def test_an_attention_kernel(backend: Backend, kernel: str, precision: str, judge: Judge) -> None:
    if not FUSED_ATTENTION or not has_switch(kernel):
        pytest.skip(f"torch {torch.__version__} cannot be asked for this kernel")
    q, k, v, _ = operands(backend.device, DTYPES[precision])
    if not kernel_applies(kernel, backend, q, k, v):
        pytest.skip("torch has no such kernel for this device and precision")
    next_token = kernel_applies(kernel, backend, q[:, :, -1:], k, v)
    with only_kernel(kernel):
        found, used = attention_answers(backend.device, DTYPES[precision], next_token)
    if used != kernel:
        pytest.skip(f"this device ignores torch's switches, and ran the {used} kernel")
    for name, values in found.items():
        judge.close(name, values, attention_reference()[name])
