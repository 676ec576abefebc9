"""A batch of outer products, as in rotary embeddings. From 2.13 torch gives it to Triton, which GPT-2 never reaches."""

from __future__ import annotations

import pytest
import torch

from ..backends.base import Backend


@pytest.mark.check("outer-product")
def test_a_batch_of_outer_products(backend: Backend) -> None:
    """The shapes are those of torch/_native/ops/bmm_outer_product in 2.13.0. Small whole numbers multiply exactly."""
    columns, rows = torch.arange(64.0).view(2, 32, 1), torch.arange(32.0).view(2, 1, 16)
    found = torch.bmm(columns.to(backend.device), rows.to(backend.device)).cpu()
    if wrong := int((found != columns * rows).sum()):
        pytest.fail(f"{wrong} of {found.numel()} products are wrong")
