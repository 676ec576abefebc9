"""A real Podman, through its Docker-compatible socket."""

import json
import os
from pathlib import Path

import docker
import pytest
from lab import BASE, own_checks, runs
from support import QUICK_CPU, SLEEPING_THREADS, cells_of, gpumatrix, put_tool, write
from using import TEXT, trained

pytestmark = [pytest.mark.engine, pytest.mark.podman, pytest.mark.xdist_group("lab")]


def test_gpt2_builds_passes_and_trains(podman, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", podman)
    write("matrix.yaml", f"base: {BASE}\nhosts: '{podman}'\nsetup: touch /made\n{SLEEPING_THREADS}")
    write("text.txt", TEXT)
    (cell,) = cells_of("run", *QUICK_CPU)
    assert (cell["status"], cell["runner"], len(cell["benchmarks"])) == ("pass", "docker", 3)
    assert trained("m", "--steps", "2")["image_id"] == cell["image_id"]
    gpumatrix("clean", "--hosts")
    assert len(docker.from_env().images.list()) == 1


@pytest.mark.parametrize("as_host", [False, True])
def test_a_gpu_request_that_it_drops_is_an_error_with_the_fix(podman, as_host):
    """The check would pass without the card."""
    put_tool("bin", "nvidia-smi", "echo '0, GPU-aa, NVIDIA L4, 580.9, 8.9'")
    own_checks(f"devices: [cpu, L4]\nbase: {BASE}\nhosts: '{podman}'")
    env = {} if as_host else {"DOCKER_HOST": podman, "PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}"}
    on_cpu, on_gpu = cells_of("run", *["--hosts"] * as_host, code=3, **env)
    assert (on_cpu["status"], on_gpu["status"], on_gpu["checks"], len(runs())) == ("pass", "error", [], 1)
    assert "Podman" in on_gpu["findings"][0]["cause"] and "nvidia-ctk cdi" in on_gpu["findings"][0]["fix"]


def test_a_setup_line_that_fails_is_the_cells_failure(podman):
    own_checks(f"devices: cpu\nbase: {BASE}\nsetup: echo it broke; exit 7")
    (cell,) = cells_of("run", code=1, DOCKER_HOST=podman)
    assert "it broke" in cell["findings"][0]["cause"]


def test_auto_does_not_take_a_dropped_request_for_a_host_without_cards(podman):
    own_checks(f"base: {BASE}\nhosts: '{podman}'")
    on_cpu, unseen = cells_of("run", "--hosts", code=3)
    assert (on_cpu["status"], unseen["status"], "nvidia-ctk" in unseen["findings"][0]["fix"]) == ("pass", "error", True)


@pytest.mark.registry
def test_it_pushes_and_pulls(podman, registry, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", podman)
    own_checks(f"devices: cpu\nbase: {BASE}\nhosts: '{podman}'")
    assert cells_of("run", "--registry", f"{registry}/x")[0]["pull"] is None
    (image,) = json.loads(gpumatrix("push", "--registry", f"{registry}/x", "--json").stdout)["images"]
    gpumatrix("clean", "--hosts")
    (cell,) = cells_of("run", "--registry", f"{registry}/x")
    assert (cell["status"], cell["pull"]) == ("pass", image["pull"])
    gpumatrix("clean", "--hosts")
