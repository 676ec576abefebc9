"""What only a real card can show. `make gpu-check` runs these with the torch that is installed."""

import pytest
from support import cells_of, gpumatrix, outcomes, write
from using import TEXT, trained

from harness.vendors import find_cards

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]
RUN = ("run", "--runner", "current", "--device", "auto", "--offline")


@pytest.mark.parametrize("matrix", ["dtype: fp32", "dtype: fp16", "compile: true", "note: the card's own precision"])
def test_each_card_passes(matrix):
    write("matrix.yaml", matrix)
    cells = cells_of(*RUN, "--profile", "quick")
    assert {cell["status"] for cell in cells} == {"pass"}
    for cell in cells:
        assert cell["vendor"] != "cpu" and cell["driver"] and cell["libraries"]
        assert [benchmark["peak_memory_bytes"] > 0 for benchmark in cell["benchmarks"]] == [True] * 3
        assert all(0 < benchmark["share_of_limit"] < 1 for benchmark in cell["benchmarks"])
        assert [benchmark["graph"] for benchmark in cell["benchmarks"][:2]] == [cell["vendor"] != "musa"] * 2


def test_a_card_that_has_passed_trains_resumes_and_generates():
    cells_of(*RUN, "--profile", "quick"), write("text.txt", TEXT)
    first, second = (trained("m", "--steps", steps, "--device", "auto") for steps in (20, 60))
    assert second["verified"] and second["driver"] and second["held_out_loss"] < first["held_out_loss"]
    assert gpumatrix("generate", "--model", "m", "-n", "3", "--device", "auto").returncode == 0


def test_a_soak_reads_the_cards_temperature():
    for cell in cells_of(*RUN, "--profile", "quick", "--soak", "10s"):
        assert (cell["status"], cell["soak"]["cards"][0]["highest_celsius"] > 0) == ("pass", True)


def test_all_the_cards_work_together():
    names = [card.name for card in find_cards() if card.vendor != "cpu" and not card.integrated]
    if len(names) < 2:
        pytest.skip("This host has one card.")
    (cell,) = cells_of("run", "--runner", "current", "--offline", "--profile", "quick", "--device", " + ".join(names))
    assert (cell["status"], outcomes(cell)["split-generation[fp32]"]) == ("pass", "passed")


def test_torch_and_the_host_see_the_same_cards():
    import torch

    cards = [card for card in find_cards() if card.vendor != "cpu"]
    assert len(cards) == getattr(torch, "musa", torch.cuda).device_count()


def test_a_convolution_that_avoids_the_vendors_library_fails():
    folder = write("fault/sitecustomize.py", "import torch\ntorch.backends.cudnn.enabled = False").parent.absolute()
    write("matrix.yaml", f"env: {{PYTHONPATH: '{folder}'}}")
    for cell in cells_of(*RUN, "--profile", "quick", code=1):
        assert outcomes(cell)["convolution[fp32]"] == "failed"
