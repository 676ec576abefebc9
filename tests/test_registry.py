"""`push` and `--registry`, between two real engines and a real registry."""

import json
from pathlib import Path

import pytest
from lab import BASE, own_checks, stored
from support import QUICK_CPU, SLEEPING_THREADS, cell_pages, cells_of, gpumatrix, stored_logs, write
from using import TEXT, TINY

pytestmark = [pytest.mark.engine, pytest.mark.sshd, pytest.mark.registry, pytest.mark.xdist_group("lab")]


def pushed(repository, *flags, **env):
    done = gpumatrix("push", "--registry", repository, *flags, "--json", **env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["images"]


def test_another_host_pulls_by_digest_and_trains_only_after_its_own_pass(engines, registry):
    repository, near, far = f"{registry}/team/stacks", engines.near.url, engines.far.url
    write("matrix.yaml", f"base: {BASE}\nsetup: touch /made\n{SLEEPING_THREADS}")
    write("text.txt", TEXT)
    (built,) = cells_of("run", *QUICK_CPU, DOCKER_HOST=near)
    (image,) = pushed(repository, DOCKER_HOST=near)
    assert image["verified"] and image["pull"].startswith(f"{repository}@sha256:")
    assert f"docker pull {image['pull']}" in cell_pages()

    elsewhere = {"DOCKER_HOST": far, "GPUMATRIX_CACHE": "empty", "UV_INDEX_URL": "http://127.0.0.1:1/"}
    train = (*TINY, "--save-to", "m", "--steps", "2", "--registry", repository)
    (fetched,) = cells_of("build", *QUICK_CPU, "--registry", repository, **elsewhere)
    assert (fetched["status"], fetched["pull"], fetched["packages"]) == ("built", image["pull"], built["packages"])
    labels = engines.far.client.images.get(image["pull"]).labels
    assert (labels["gpumatrix.verified"], labels["gpumatrix.stack.torch"]) == ("true", "2.13.0")
    assert "torch 2.13.0" in labels["org.opencontainers.image.title"]
    assert [one["status"] for one in json.loads(labels["gpumatrix.evidence"])] == ["pass"]
    assert gpumatrix(*train, **elsewhere).returncode == 3 and not Path("m").exists()

    (cell,) = cells_of("run", *QUICK_CPU, "--registry", repository, "--offline", **elsewhere)
    assert (cell["status"], cell["pull"]) == ("pass", image["pull"])
    done = gpumatrix(*train, "--json", **elsewhere)
    assert json.loads(done.stdout)["image_id"] == cell["image_id"], done.stderr
    gpumatrix("clean", **elsewhere)
    assert not engines.far.client.images.list(repository)


@pytest.mark.parametrize(("command", "env"), [("build", "{}"), ("run", "{WRONG: 1}")])
def test_an_image_that_has_not_passed_needs_the_flag_and_is_labelled_so(engines, registry, monkeypatch, command, env):
    monkeypatch.setenv("DOCKER_HOST", engines.near.url)
    own_checks(f"devices: cpu\nbase: {BASE}\nenv: {env}")
    gpumatrix(command, "--runner", "docker")
    done = gpumatrix("push", "--registry", f"{registry}/x")
    assert (done.returncode, "--unverified" in done.stderr, list(Path("r").glob("*"))) == (3, True, [])
    (image,) = pushed(f"{registry}/x", "--unverified")
    pulled = engines.far.client.images.pull(image["pull"])
    engines.far.client.images.remove(image["pull"])
    assert (image["verified"], pulled.labels["gpumatrix.verified"]) == (False, "false")


def test_hosts_pull_what_is_there_and_build_what_is_not(engines, registry):
    flags = ("--hosts", "--registry", f"{registry}/x")
    own_checks(f"devices: L4\nsetup: touch /one\n{engines.both}")
    assert cells_of("run", *flags)[0]["pull"] is None and "so it is built here" in stored_logs()
    (image,) = pushed(f"{registry}/x", "--hosts")
    own_checks(f"devices: T4\nsetup: touch /one\n{engines.both}")
    assert [(cell["status"], cell["pull"]) for cell in cells_of("run", *flags)] == [("pass", image["pull"])]
    own_checks(f"devices: T4\nsetup: touch /two\n{engines.both}")
    assert [(cell["status"], cell["pull"]) for cell in cells_of("run", *flags)] == [("pass", None)]
    gpumatrix("clean", "--hosts")


def test_a_registry_that_does_not_answer_is_an_error_and_no_reason_to_build(engines):
    own_checks(f"devices: T4\n{engines.both}")
    (cell,) = cells_of("run", "--hosts", "--registry", "127.0.0.1:1/x", code=3)
    assert "docker login" in cell["findings"][0]["fix"] and stored()[0]["image_id"] is None
