"""The docker runner, on a real engine."""

import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import docker
import pytest
import stand_ins
from support import (
    COMMAND,
    QUICK_CPU,
    SLEEPING_THREADS,
    TORCH,
    cells_of,
    environment,
    gpumatrix,
    hear_signals,
    outcomes,
    put_tool,
    stored_logs,
    write,
)
from using import TEXT, TINY, trained

pytestmark = [pytest.mark.engine, pytest.mark.xdist_group("engine")]
RUN = ("run", *QUICK_CPU, "--runner", "docker")
BUILD = ("build", *QUICK_CPU, "--runner", "docker")


def containers(client):
    return {container.id for container in client.containers.list(all=True, filters={"name": "gpumatrix-"})}


@pytest.fixture(autouse=True)
def client():
    client = docker.from_env()
    before = containers(client)
    yield client
    assert containers(client) <= before, "a container outlived its run"


@pytest.fixture(scope="module")
def cpu_image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    return cells_of(*BUILD, "-f", write(folder / "m.yaml", "devices: cpu"), "--out", folder)[0]["image"]


@pytest.fixture
def own_cache(tmp_path, monkeypatch, cpu_image):
    """What the test builds belongs to this cache, so `clean` takes that away and no more."""
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "cache"))
    yield
    gpumatrix("clean", "--downloads")


def test_real_gpt2_passes_locked_down_and_a_second_run_builds_nothing(client):
    write(
        "test_walls.py",
        """
        import os
        from pathlib import Path

        def test_walls():
            status = Path("/proc/self/status").read_text()
            assert os.getuid() != 0 and "CapBnd:\\t0000000000000000" in status and "NoNewPrivs:\\t1" in status
            assert [line.split()[0] for line in Path("/proc/net/route").read_text().splitlines()[1:]] == []
            assert "CUDA_VISIBLE_DEVICES" not in os.environ
            assert os.statvfs("/weights").f_flag & os.statvfs("/opt/venv").f_flag & os.ST_RDONLY
        """,
    )
    write("matrix.yaml", "checks: test_walls.py\nenv: {CUDA_VISIBLE_DEVICES: 1, OMP_WAIT_POLICY: passive}")
    (first,) = cells_of("run", "--device", "cpu", "--torch", TORCH, "--runner", "docker")
    assert (first["status"], first["weights"], first["loaded"]["torch"]) == ("pass", "published", TORCH)
    assert outcomes(first)["test_walls.py::test_walls"] == "passed"

    images = {image.id for image in client.images.list(all=True)}
    Path("matrix.yaml").unlink()
    (second,) = cells_of("run", *QUICK_CPU, "--offline")
    assert (second["status"], second["runner"], second["image_id"]) == ("pass", "docker", first["image_id"])
    assert {image.id for image in client.images.list(all=True)} == images


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "segmentation fault"),
        ("import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(999)", "time limit"),
        ("import os, signal, time; os.kill(os.getppid(), signal.SIGSTOP); time.sleep(999)", "time limit"),
    ],
)
def test_a_crash_or_a_hang_in_the_container_names_the_check(body, cause):
    write("test_die.py", f"def test_die():\n    {body}")
    write("matrix.yaml", f"checks: test_die.py\ntimeout: 60\n{SLEEPING_THREADS}")
    (cell,) = cells_of(*RUN, code=1)
    assert (cell["stage"], outcomes(cell)["logits[fp32]"], cell["benchmarks"]) == (
        "test_die.py::test_die",
        "passed",
        [],
    )
    assert cause in cell["findings"][0]["cause"]


def test_two_processes_train_together_in_a_container_without_a_network():
    write("matrix.yaml", f"torch: {TORCH}\ndevices: {{name: cpu, count: 2}}\n{SLEEPING_THREADS}")
    (cell,) = cells_of("run", "--runner", "docker", "--profile", "quick", "--soak", "1s")
    assert {outcomes(cell)[name] for name in ("all-reduce", "broadcast", "ddp[fp32]", "soak")} == {"passed"}
    assert (cell["status"], cell["benchmarks"][-1]["cards"]) == ("pass", 2)


@pytest.mark.parametrize("has_python", [True, False])
def test_without_torch_the_base_brings_the_framework_and_may_lack_python(client, cpu_image, own_cache, has_python):
    interpreters = "/usr/bin/python3* /usr/local/bin/python*"
    change = "python3 -c 'import site; print(site.getsitepackages()[0])' | xargs -I{} install -D /dev/null {}/theirs.py"
    change = change if has_python else f"apt-get purge -y 'python3*' && rm -f {interpreters}"
    write("Dockerfile", f"FROM {cpu_image}\nRUN rm -r /opt/venv && hash -r && {change}")
    client.images.build(path=".", tag="their-base", rm=True, forcerm=True, network_mode="none")
    body = f"assert not find_spec('torch') and bool(find_spec('theirs')) == {has_python}"
    write("test_mine.py", f"from importlib.util import find_spec\ndef test_it():\n    {body}")
    write("matrix.yaml", "devices: cpu\ntorch: none\nbase: their-base\nchecks: test_mine.py")
    try:
        (cell,) = cells_of("run", "--runner", "docker")
        assert (cell["status"], outcomes(cell)) == ("pass", {"test_mine.py::test_it": "passed"})
        assert ("building the interpreter layer" in stored_logs()) != has_python
        gpumatrix("dockerfile")
        assert ("apt-get install" in Path("context/Dockerfile").read_text()) != has_python
    finally:
        gpumatrix("clean")
        client.images.remove("their-base")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_no_container_outlives_an_interrupted_run(client, stop):
    write("test_wait.py", "def test_wait():\n    import time; time.sleep(999)")
    write("matrix.yaml", f"torch: {TORCH}\ndevices: [T4, cpu]\nchecks: test_wait.py")
    before = containers(client)
    with subprocess.Popen(
        [*COMMAND, "run", "--runner", "docker", "--profile", "quick"],
        stderr=subprocess.PIPE,
        text=True,
        env=environment(),
        preexec_fn=hear_signals,
    ) as process:
        assert any("check test_wait.py" in line for line in process.stderr)
        assert containers(client) - before
        process.send_signal(stop)
        process.communicate()
    if stop == signal.SIGKILL:
        cells_of(*BUILD, "--out", "next")  # the next start sweeps
    else:
        assert process.returncode == 130
        assert "t4-cuda" in Path("reports/index.html").read_text()
    assert containers(client) <= before
    assert [json.loads(path.read_text())["status"] for path in Path("reports/results").glob("*.json")] == ["untested"]


def test_train_generate_and_exec_use_the_image_that_passed_and_leave_the_users_files(client):
    write("matrix.yaml", "setup: touch /marked\nworkaround: {note: Mine, env: {MY_FIX: 'on'}}"), write("text.txt", TEXT)
    (cell,) = cells_of(*RUN)
    user = {"SUDO_UID": 1234, "SUDO_GID": 1234} if os.getuid() == 0 else {}
    Path().chmod(0o777)
    try:
        assert trained("made/m", "--steps", "3", **user)["image_id"] == cell["image_id"]
        assert len(json.loads(gpumatrix("generate", "--model", "made/m", "-n", "2", "--json").stdout)["samples"]) == 2
        script = "ls /marked text.txt; echo $MY_FIX; cat > made/typed; echo oops >&2; exit 7"
        command = [*COMMAND, "exec", "--", "sh", "-c", script]
        done = subprocess.run(command, input="hi", capture_output=True, text=True, env=environment(**user))
        assert (done.returncode, done.stdout.split(), done.stderr.split()[-1]) == (
            7,
            ["/marked", "text.txt", "on"],
            "oops",
        )
        assert Path("made/typed").read_text() == "hi"
        assert {path.stat().st_uid for path in Path().glob("made/**/*")} == {user.get("SUDO_UID", os.getuid())}
        assert gpumatrix("exec", "absent-program").returncode == 127

        ours, theirs = pty.openpty()
        on_a_terminal = [*COMMAND, "exec", "sh", "-c", "read word; test -t 1 && exit $word"]
        with subprocess.Popen(on_a_terminal, stdin=theirs, stdout=theirs, env=environment()) as process:
            os.write(ours, b"9\n")
            assert process.wait(120) == 9

        client.images.get(cells_of(*BUILD, "-f", write("plain.yaml", "note: n"), "--out", "other")[0]["image"]).tag(
            cell["image"]
        )
        done = gpumatrix("exec", "true")
        assert (done.returncode, "is now another" in done.stderr) == (3, True)
    finally:
        client.images.remove(cell["image"])


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_training_in_a_container_saves_when_told_to_stop_and_ends_with_a_killed_host(client, stop):
    write("text.txt", TEXT)
    command = [
        *COMMAND,
        *TINY,
        "--save-to",
        "m",
        *RUN[1:],
        "--unverified",
        "--max-minutes",
        "9",
        "--evaluate-every",
        "2",
    ]
    before = containers(client)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment()) as process:
        assert any(line.startswith("step 2 ") for line in process.stderr)
        (started,) = containers(client) - before
        process.send_signal(stop)
        process.communicate()
    assert Path("m/checkpoint.safetensors").exists() == (stop == signal.SIGTERM)
    if stop == signal.SIGKILL:
        assert client.containers.get(started).wait(timeout=60)["StatusCode"] == 1
        cells_of(*BUILD)  # the next start sweeps


def test_a_card_that_the_engine_cannot_pass_is_an_error():
    put_tool("bin", "nvidia-smi", "echo '0, GPU-aa, NVIDIA L4, 580.9, 8.9'")
    stand_ins.wheel("index", "torch", "2.8.0+cu126")
    write("matrix.yaml", "devices: L4\ntorch: 2.8.0\ncuda: 12.6\nindex: index")
    path = f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}"
    try:
        flags = ("--runner", "docker", "--profile", "quick")
        (cell,) = cells_of("run", *flags, code=3, PATH=path, GPUMATRIX_CACHE="cache")
    finally:
        gpumatrix("clean", GPUMATRIX_CACHE="cache")
    assert (cell["status"], cell["stage"], cell["checks"]) == ("error", "run", [])
    assert "nvidia-ctk runtime configure" in cell["findings"][0]["fix"]


def test_setup_runs_in_the_image_and_a_failing_line_fails_its_cell_alone(client):
    write("test_setup.py", "def test_setup():\n    import six\n    assert open('/made').read() == 'a b\\n'")
    write(
        "matrix.yaml",
        f"""
        torch: {TORCH}
        packages: six
        include:
          - {{device: cpu, name: bad, setup: "echo it broke; exit 7"}}
          - {{device: cpu, name: absent, base: "localhost:1/absent"}}
          - {{device: cpu, name: good, setup: ["echo 'a b' > /made", pip --version], checks: test_setup.py}}
        """,
    )
    bad, absent, good = cells_of("run", "--runner", "docker", "--profile", "quick", code=1)
    client.images.remove(good["image"])
    assert [(cell["status"], cell["stage"]) for cell in (bad, absent, good)] == [
        ("fail", "build"),
        ("error", "build"),
        ("pass", None),
    ]
    assert "it broke" in bad["findings"][0]["cause"]


def test_a_base_without_the_declared_python_is_refused(cpu_image):
    (cell,) = cells_of(*BUILD, "--base-image", cpu_image, "--python", "3.14", code=3)
    assert "not 3.14" in cell["findings"][0]["cause"]


def test_a_compiled_mode_gets_a_compiler_in_the_image_that_its_cells_share():
    write("matrix.yaml", "modes: {eager: {}, compiled: {compile: true}}")
    eager, compiled = cells_of(*RUN)
    assert eager["image_id"] == compiled["image_id"]
    assert [cell["benchmarks"][-1]["compiled"] for cell in (eager, compiled)] == [False, True]
    assert [bool(cell["benchmarks"][-1]["compile_seconds"]) for cell in (eager, compiled)] == [False, True]


@pytest.mark.compiler
@pytest.mark.parametrize(("hip", "status", "loaded"), [(70226015, "built", "7.2"), (60443482, "fail", "6.4")])
def test_a_rocm_image_reports_the_hip_that_it_loads(own_cache, hip, status, loaded):
    stand_ins.rocm_index("index", hip)
    write("matrix.yaml", "index: index")
    (cell,) = cells_of("build", "--rocm", "7.2", "--torch", "2.13.0", "--runner", "docker", code=status == "fail")
    assert (cell["status"], cell["loaded"]["rocm"]) == (status, loaded)


@pytest.mark.compiler
def test_the_matrix_suggested_for_an_rx_5700_builds_its_code_and_no_other(own_cache):
    stand_ins.amd_index("index")
    suggested = cells_of("plan", "--device", "RX 5700", "--cuda", "12.8")[0]["suggested_matrix"]
    write("matrix.yaml", re.sub(r"index: .*", "index: index", suggested).replace("RX 5700", "RX 5700, RX 6800"))
    assert "would run on this host" in cells_of("build", "--runner", "docker", code=3)[0]["findings"][0]["cause"]

    right, other = cells_of("build", "--runner", "docker", code=1, UV_FIND_LINKS=Path("index").absolute())
    assert (right["status"], right["loaded"]["rocm"], right["architectures"]) == ("built", "7.14.0", ["gfx1010"])
    assert (other["status"], other["stage"]) == ("fail", "architectures")
    gpumatrix("dockerfile", UV_FIND_LINKS=Path("index").absolute())
    named = re.findall(r"(?m)^#   (\S*(?:torch|rocm)\S*)", Path("context/Dockerfile").read_text())
    assert named == ["rocm", "rocm-sdk-core", "torch", "amd-torch-device-gfx1010", "rocm-sdk-device-gfx1010"]


def test_doctor_asks_the_real_engine_for_a_gpu_runtime(client):
    put_tool("bin", "nvidia-smi", "echo '0, GPU-aa, NVIDIA L4, 580.9, 8.9'")
    done = gpumatrix("doctor", "--json", PATH=Path("bin").absolute())
    checkup, lacks_it = json.loads(done.stdout), "nvidia" not in client.info()["Runtimes"]
    assert checkup["engine"]["version"] == client.version()["Version"]
    assert (done.returncode, "nvidia-ctk" in done.stdout) == (int(lacks_it), lacks_it)


@pytest.mark.compiler
def test_a_musa_image_keeps_the_torch_of_its_base_and_clean_keeps_the_users_image(client, cpu_image, own_cache):
    Path("libmusart.so").write_bytes(stand_ins.library())
    write("version.json", '{"musa_toolkits": {"version": "4.2.0"}}')
    write("torch.py", stand_ins.torch_source("2.5.0"))
    write("torch_musa.py", "import ctypes\nctypes.CDLL('/musa/lib/libmusart.so')\n__version__ = '2.1.0+abc'")
    write(
        "Dockerfile",
        f"""
        FROM {cpu_image}
        COPY libmusart.so /musa/lib/
        COPY version.json /musa/
        COPY torch.py torch_musa.py /tmp/
        RUN mv /opt/venv /opt/vendor && cd /opt/vendor/lib/*/site-packages && rm -r torch torch-* && mv /tmp/*.py .
        ENV PATH=/opt/vendor/bin:$PATH
        ENTRYPOINT ["false"]
        USER 1234
        """,
    )
    client.images.build(path=".", tag="stand-in-musa", rm=True, forcerm=True, network_mode="none")
    try:
        flags = ("--musa", "4.2.0", "--musa", "4.3.0", "--base-image", "stand-in-musa", "--runner", "docker")
        right, wrong = cells_of("build", *flags, code=1)
        assert [right["status"], wrong["status"]] == ["built", "fail"], stored_logs()
        assert (right["loaded"]["torch"], right["loaded"]["musa"]) == ("2.5.0", "4.2.0")
        gpumatrix("clean")
        tags = {tag for image in client.images.list() for tag in image.tags}
        assert right["image"] not in tags
        assert {"stand-in-musa:latest", cpu_image} <= tags
    finally:
        client.images.remove("stand-in-musa")


@pytest.mark.compiler
@pytest.mark.parametrize("buildkit", ["0", "1"], ids=["classic", "buildkit"])
def test_an_exported_context_builds_with_plain_docker_build(client, own_cache, buildkit):
    stand_ins.cuda_index("index")
    write("matrix.yaml", "index: index\nsetup: touch /made")
    flags = ("dockerfile", "--torch", "2.8.0", "--cuda", "12.6", "--cudnn", "9.91", "--out", "my context")
    assert gpumatrix(*flags).stdout == "my context\n"
    assert gpumatrix(*flags).returncode == 2, "an export is never overwritten"
    # Debian's client has BuildKit built in; newer ones need the buildx plugin.
    command = "/usr/bin/docker" if Path("/usr/bin/docker").exists() else "docker"
    build = [command, "build", "--network", "none", "-t", "exported", "my context"]
    subprocess.run(build, check=True, env=environment(DOCKER_BUILDKIT=buildkit))
    try:
        script = "pip list && pytest --version && ls /made"
        output = client.containers.run("exported", ["sh", "-c", script], network_mode="none", remove=True).decode()
        assert "9.91.2.1" in output
    finally:
        client.images.remove("exported")


@pytest.mark.large
def test_the_cudnn_axis_is_real():
    axes = ("--torch", "2.8.0", "--cuda", "12.8", "--cudnn", "9.10", "--cudnn", "9.29", "--cudnn", "9.1")
    cells = cells_of("build", *axes, "--runner", "docker", "--force", code=1)
    assert [cell["prediction"] for cell in cells] == ["unknown", "unknown", "incompatible"]
    assert [(cell["status"], cell["loaded"]["cuda"], cell["loaded"]["cudnn"].rsplit(".", 1)[0]) for cell in cells] == [
        ("built", "12.8", "9.10"),
        ("built", "12.8", "9.29"),
        ("fail", "12.8", "9.1"),
    ]
    assert "cuDNN version incompatibility" in cells[2]["findings"][0]["cause"]


@pytest.mark.large
@pytest.mark.parametrize("part", ["graph", "cnn"])
def test_a_real_mixture_of_cudnn_fails(part):
    copy = f"mkdir /other && cp /opt/venv/lib/*/site-packages/nvidia/cudnn/lib/libcudnn_{part}.so.9 /other"
    write("matrix.yaml", f"setup: {copy}\nenv: {{LD_LIBRARY_PATH: /other}}")
    (cell,) = cells_of("build", "--torch", "2.8.0", "--cuda", "12.8", "--runner", "docker", code=1)
    assert "mixture of two copies of cuDNN" in cell["findings"][0]["cause"]
