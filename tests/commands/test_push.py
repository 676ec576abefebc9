"""What `push` and `--registry` decide without an engine. Results are made up; the engines' words are their own."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import invented

from harness.commands import push
from harness.commands.options import Options, load_flags
from harness.envs.docker import images
from harness.envs.docker.recipe import Layer
from harness.envs.docker.registry import ABSENT, label_line
from harness.model.errors import HostError, StackError
from harness.model.progress import Progress
from harness.results.store import results_folder, save


def store(status, cuda, day=0, **fields):
    known = {
        "id": f"l4-cuda{cuda}",
        "device": "L4",
        "vendor": "nvidia",
        "declared": {"python": "3.11", "torch": "none", "cuda": cuda},
        "image_id": "sha256:" + "a" * 64,
        "registry_tag": f"cuda{cuda}-0",
    }
    save(results_folder(Path("reports")), invented(status, day, **known | fields), "")


def verified():
    images = push._images(Options().output_folder, load_flags(Options()), Progress())
    labels = [push._labels([item.result for item in items]) for items in images]
    return {one["gpumatrix.stack.cuda"]: json.loads(one["gpumatrix.verified"]) for one in labels}


def test_a_stack_is_not_verified_by_another_that_shares_its_image():
    store("pass", "12.6"), store("fail", "12.8", day=1)
    assert verified() == {"12.6": True, "12.8": False}


def test_neither_a_build_nor_a_pass_on_the_cpu_verifies_a_gpus_image():
    store("built", "12.6"), store("pass", "12.8", device="cpu", vendor="cpu")
    assert verified() == {"12.6": False, "12.8": False}


def test_a_label_stays_one_line_and_one_that_is_too_long_is_refused():
    assert label_line("a", 'x\nRUN "$y" \\') == '  a="x RUN \\"\\$y\\" \\\\"'
    with pytest.raises(HostError, match="66,000 bytes"):
        label_line("a", '"' * 33_000)


@pytest.mark.parametrize(
    ("said", "is_absent"),
    [
        ("manifest for r/x:t not found: manifest unknown: manifest unknown", True),
        ("unknown: artifact team/stacks:t not found", True),
        ("unknown: repository team/stacks not found", True),
        ('failed to resolve reference "r/x:t": r/x:t: not found', True),
        ("repository team/stacks not found: does not exist or no pull access", False),
        ("dial tcp 127.0.0.1:1: connect: connection refused", False),
    ],
)
def test_only_an_image_that_the_registry_lacks_is_built_instead(said, is_absent):
    assert bool(re.search(ABSENT, said)) == is_absent


@pytest.mark.parametrize(
    ("said", "blamed"),
    [
        ("container exited on killed", HostError),
        ("error running container: from /usr/bin/crun creating container for [/bin/sh]", HostError),
        ("container exited on segmentation fault", StackError),
        ("it broke", StackError),
    ],
)
def test_podman_gives_one_exit_status_for_the_hosts_trouble_and_the_lines_own(said, blamed):
    engine = SimpleNamespace(client=SimpleNamespace(ping=lambda: True))
    step = 'RUN ["/bin/sh", "-ec", "make"]'
    error = f'building at STEP "{step}": while running runtime: exit status 1'
    assert (
        type(images._failure(engine, Layer("setup", step, {}), error, f"\nSTEP 3/4: {step}\n{said}\n", False)) is blamed
    )
