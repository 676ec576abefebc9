"""Decoding by replaying a recorded graph."""

from __future__ import annotations

import pytest

from .. import answers
from ..backends.base import Backend
from ..decoding import GraphDecoder
from ..judge import Judge
from ..load import generation_rows
from ..subject import Subject


@pytest.mark.check("graph")
@pytest.mark.usefixtures("fast")  # so that it records the kernels that are timed
def test_a_replayed_graph_gives_the_stored_tokens(
    backend: Backend, subjects: list[Subject], precision: str, judge: Judge
) -> None:
    if not backend.has_graphs():
        pytest.skip("gpumatrix records no graphs on this stack")
    for subject in subjects:
        model, prompt = subject.for_inference(backend, precision), subject.prompt.to(backend.device)
        for rows in (1, generation_rows(backend)):
            with backend.autocast(precision):
                decoder = GraphDecoder(model, rows, subject.generated_length, backend)
                found = answers.generation(decoder, prompt, subject.reference["tokens"])
            judge.of(subject).generation("generation from a graph", found, subject.reference)
