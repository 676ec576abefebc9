"""What needs no device: the stack loads, and is the one that the cell names."""

from __future__ import annotations

import platform

import pytest

from ..job import Job
from ..recorder import Recorder
from ..toolkits import READERS, Loaded, agrees, pinned_cudnn


@pytest.mark.check("import")
def test_torch_imports_and_works_with_numpy() -> None:
    import torch

    assert (torch.arange(3) * 2).numpy().tolist() == [0, 2, 4]


def judge_versions(job: Job, recorder: Recorder) -> None:
    import torch

    loaded = Loaded({"python": platform.python_version(), "torch": torch.__version__.split("+")[0]})
    toolkit = next((name for name in READERS if name in job.declared), None)
    if toolkit:
        READERS[toolkit](loaded)
    elif torch.version.cuda or torch.version.hip:
        loaded.faults.append(f"the cell declares a CPU build, but torch {torch.__version__} is a GPU build")
    recorder.write("facts", loaded=loaded.versions, libraries=[str(file) for file in loaded.files])

    for name, declared in job.declared.items():
        wanted = pinned_cudnn() if declared == "bundled" else declared
        found = loaded.versions.get(name)
        if found is None:
            loaded.faults.append(f"the cell declares {name} {declared}, but no loaded library reports its version")
        elif wanted and not agrees(wanted, found):
            loaded.faults.append(f"the cell declares {name} {wanted}, but {found} is loaded")
    if loaded.faults:
        pytest.fail("; ".join(loaded.faults))


@pytest.mark.check("libraries")
def test_the_declared_versions_are_loaded(job: Job, recorder: Recorder) -> None:
    judge_versions(job, recorder)


@pytest.mark.check("libraries-after-use")
def test_no_other_copy_is_loaded_after_use(job: Job, recorder: Recorder) -> None:
    """cuDNN and MIOpen load most of themselves on first use."""
    judge_versions(job, recorder)
