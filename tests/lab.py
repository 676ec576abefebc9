"""Real engines, sshd, a registry, Podman and Slurm, each on loopback with its files in a folder of its own."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import docker
import pytest
from support import COMMAND, environment, expand, hear_signals, put_tool, write

from harness.domain.execution import Log
from harness.domain.progress import Progress
from harness.runners.docker.runner import DockerRunner

BASE = "lab-base"
# Docker calls this for a container that asks for GPUs. It stands in for NVIDIA's, and puts in only an nvidia-smi.
HOOK = """\
import json, sys
from pathlib import Path

spec = json.loads(Path(json.load(sys.stdin)["bundle"], "config.json").read_text())
asked = dict(entry.split("=", 1) for entry in spec["process"]["env"])["NVIDIA_VISIBLE_DEVICES"].split(",")
cards = [card for card in CARDS if asked == ["all"] or card.split(",")[0] in asked]
tool = Path(spec["root"]["path"], "usr/local/bin/nvidia-smi")
tool.write_text("#!/bin/sh\\n" + "".join(f"echo '{number}, {card}'\\n" for number, card in enumerate(cards)))
tool.chmod(0o755)
"""
# It says where and when it ran.
CHECK = """
    import os, subprocess, time

    def test_mine():
        start = time.time()
        time.sleep(float(os.environ.get("SLEEP", 0)))
        cards = os.environ.get("NVIDIA_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES") or "cpu"
        print("\\nRAN", cards.replace("GPU-", ""), start, time.time())
        assert not os.environ.get("WRONG")
"""


def own_checks(text):
    """A matrix of cells that need no torch, and so take a second or two."""
    write("test_mine.py", CHECK)
    write("matrix.yaml", text).write_text(f"torch: none\nchecks: test_mine.py\n{Path('matrix.yaml').read_text()}")


def runs(*outs):
    """The cards, start and end of each check that has run."""
    logs = [log for out in outs or ["reports"] for log in Path(out, "results").glob("*.log")]
    lines = [line.split() for log in logs for line in log.read_text().splitlines() if line.startswith("RAN ")]
    return sorted(((cards, float(start), float(end)) for _, cards, start, end in lines), key=lambda run: run[1])


def stored(out="reports"):
    return [json.loads(path.read_text()) for path in sorted(Path(out, "results").glob("*.json"))]


def statuses(cells):
    return sorted((cell["id"], cell["status"]) for cell in cells)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_until(condition, what, seconds=120):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with suppress(OSError):
            if answer := condition():
                return answer
        time.sleep(0.2)
    pytest.fail(f"Waited in vain for {what() if callable(what) else what}")


def listens(port):
    with socket.create_connection(("127.0.0.1", port)):
        return True


@contextmanager
def daemon(folder, *command, env=None, ready):
    log = Path(folder, f"{Path(command[0]).name}.log")
    with log.open("a") as file, subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, env=env) as process:
        try:
            wait_until(lambda: process.poll() is not None or ready(), log.read_text)
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            process.terminate()


@contextmanager
def short_folder():
    """A socket's path has room for about a hundred bytes."""
    folder = Path(tempfile.mkdtemp(prefix="lab-", dir="/tmp"))
    try:
        yield folder
    finally:
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in sorted((mount for mount in mounts if mount.startswith(f"{folder}/")), reverse=True):
            subprocess.run(["umount", "--lazy", mount], check=False)
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def started(*arguments, **env):
    """gpumatrix, to be read line by line."""
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment(**env),
        preexec_fn=hear_signals,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def load_base(client):
    base = DockerRunner(offline=False).bases.for_cell(expand(device=["cpu"])[0], Log(Progress()))[1]
    client.images.load(docker.from_env(timeout=300).images.get(base.id).save())
    client.images.get(base.id).tag(BASE)


def certificates(folder):
    """An authority, and what it has signed for an engine on loopback and for a client."""
    folder.mkdir()

    def make(name, key, *more):
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
        command = ["openssl", *request, "-out", f"{name}.pem", "-keyout", key, *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    signed = ("-CA", "ca.pem", "-CAkey", "ca-key.pem", "-addext", "basicConstraints=CA:FALSE")
    make("ca", "ca-key.pem", "-addext", "keyUsage=keyCertSign")
    make("server", "server-key.pem", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("cert", "key.pem", *signed)
    return folder


class Dockerd:
    def __init__(self, folder, cards, *flags):
        self.folder, self.flags, self.stack, self.process = folder, flags, ExitStack(), None
        self.url = f"unix://{folder}/docker.sock"
        self.client = docker.DockerClient(self.url, version="1.40", timeout=300)
        write(folder / "daemon.json", json.dumps({"deprecated-key-path": f"{folder}/key.json"}))
        hook = write(folder / "bin/nvidia-container-runtime-hook", f"#!{sys.executable}\nCARDS = {cards!r}\n{HOOK}")
        hook.chmod(0o755)

    def start(self):
        if self.process and self.process.poll() is None:
            return
        folder = self.folder
        places = [f"--data-root={folder}/data", f"--exec-root={folder}/x", f"--pidfile={folder}/pid", "-H", self.url]
        places += [f"--config-file={folder}/daemon.json", f"--containerd-namespace={folder.parent.name}-{folder.name}"]
        command = ["dockerd", "--bridge=none", "--iptables=false", "--ip-forward=false", *places, *self.flags]
        env = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
        self.process = self.stack.enter_context(daemon(folder, *command, env=env, ready=self.client.ping))

    def stop(self):
        self.stack.close()


@contextmanager
def sshd(folder):
    """Its port. The `ssh` in the folder's bin is the real one, with the folder's settings for the user's."""
    port = free_port()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    settings = f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/user.pub
        PidFile none
        StrictModes no
        UsePAM yes
        PasswordAuthentication no
        KbdInteractiveAuthentication no
    """
    own = f"""
        IdentityFile {folder}/user
        IdentitiesOnly yes
        UserKnownHostsFile {folder}/known_hosts
        GlobalKnownHostsFile /dev/null
        StrictHostKeyChecking no
        Host far-rig
          HostName 127.0.0.1
          Port {port}
    """
    write(folder / "known_hosts", f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    put_tool(folder / "bin", "ssh", f'exec {shutil.which("ssh")} -F {write(folder / "ssh_config", own)} "$@"')
    Path("/run/sshd").mkdir(exist_ok=True)
    command = [shutil.which("sshd"), "-D", "-e", "-f", write(folder / "sshd_config", settings)]
    with daemon(folder, *command, ready=lambda: listens(port)):
        yield port


class Engines:
    """One behind TLS with two L4 cards, and one behind sshd with a T4."""

    def __init__(self, folder):
        self.folder, self.certs, self.port = folder, certificates(folder / "certs"), free_port()
        files = {"tlscacert": "ca.pem", "tlscert": "server.pem", "tlskey": "server-key.pem"}
        tls = ["--tlsverify", *(f"--{flag}={self.certs / name}" for flag, name in files.items())]
        cards = [f"GPU-{name}, NVIDIA L4, 580.9, 8.9" for name in ("a0", "a1")]
        self.near = Dockerd(folder / "a", cards, "-H", f"tcp://127.0.0.1:{self.port}", *tls)
        self.far = Dockerd(folder / "b", ["GPU-b0, Tesla T4, 535.5, 7.5"])
        self.by_tls = f"{{address: 'tcp://127.0.0.1:{self.port}', certs: {self.certs}, name: near-rig}}"
        self.by_ssh = f"ssh://{getpass.getuser()}@far-rig{self.far.folder}/docker.sock"
        self.both = f"base: {BASE}\nhosts: [{self.by_tls}, '{self.by_ssh}']"


@pytest.fixture(scope="module")
def two_engines():
    with short_folder() as folder, sshd(folder), ExitStack() as stack:
        made = Engines(folder)
        for engine in (made.near, made.far):
            stack.callback(engine.stop)
            engine.start()
            load_base(engine.client)
        yield made


@pytest.fixture
def engines(two_engines, monkeypatch):
    monkeypatch.setenv("PATH", f"{two_engines.folder}/bin:{os.environ['PATH']}")
    two_engines.near.start(), two_engines.far.start()
    return two_engines


@contextmanager
def serving_registry(folder):
    port = free_port()
    storage = f"storage: {{filesystem: {{rootdirectory: {folder}/r}}}}"
    settings = write(folder / "registry.yaml", f"version: 0.1\n{storage}\nhttp: {{addr: '127.0.0.1:{port}'}}")
    with daemon(folder, "docker-registry", "serve", settings, ready=lambda: listens(port)):
        yield f"127.0.0.1:{port}"


@pytest.fixture
def registry(tmp_path):
    with serving_registry(tmp_path) as address:
        yield address


@pytest.fixture(scope="module")
def podman():
    """The address of its socket."""
    with short_folder() as folder:
        url = f"unix://{folder}/podman.sock"
        client = docker.DockerClient(url, version="1.40", timeout=300)
        places = [f"--{name}={folder}/{name}" for name in ("root", "runroot", "tmpdir", "network-config-dir")]
        plain = ["--cgroup-manager=cgroupfs", "--events-backend=file"]
        # Its default limits are above what many virtual machines allow, and it trusts no registry without TLS.
        env = os.environ | {
            "CONTAINERS_CONF": str(write(folder / "containers.conf", "[containers]\ndefault_ulimits = []")),
            "CONTAINERS_REGISTRIES_CONF": str(
                write(folder / "registries.conf", '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true')
            ),
        }
        with daemon(folder, "podman", *places, *plain, "system", "service", "-t0", url, env=env, ready=client.ping):
            load_base(client)
            yield url


@pytest.fixture(scope="module")
def cluster():
    """One node with two L4 cards and a T4, which are device files and lines of a stand-in for nvidia-smi."""
    with short_folder() as folder:
        settings = f"""
            ClusterName=lab
            SlurmctldHost=localhost(127.0.0.1)
            SlurmctldPort={free_port()}
            SlurmdPort={free_port()}
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
            SlurmUser=root
            AuthType=auth/munge
            AuthInfo=socket={folder}/munge.sock
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool
            SlurmctldPidFile={folder}/ctld.pid
            SlurmdPidFile={folder}/d.pid
            SlurmdParameters=config_overrides
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            MpiDefault=none
            MailProg=/bin/true
            ReturnToService=2
            KillWait=5
            SchedulerParameters=batch_sched_delay=0,sched_interval=1
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            PreemptType=preempt/partition_prio
            PreemptMode=CANCEL
            GresTypes=gpu
            NodeName=quartz7 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=4 Gres=gpu:l4:2,gpu:t4:1
            PartitionName=cards Nodes=ALL Default=YES PriorityTier=1
            PartitionName=urgent Nodes=ALL PriorityTier=2
            PartitionName=closed Nodes=ALL State=DOWN
        """
        kinds = {"l4": ["NVIDIA L4, 580.9, 8.9"] * 2, "t4": ["Tesla T4, 580.9, 7.5"]}
        cards = list(enumerate((kind, card) for kind, some in kinds.items() for card in some))
        for number, _ in cards:
            os.mknod(folder / f"nvidia{number}", 0o20600, os.stat("/dev/null").st_rdev)  # noqa: PTH116
        gres = [f"Name=gpu Type={kind} File={folder}/nvidia{number}\n" for number, (kind, _) in cards]
        write(folder / "gres.conf", "".join(gres))
        put_tool(folder / "bin", "nvidia-smi", "".join(f"echo '{n}, GPU-c{n}, {card}'\n" for n, (_, card) in cards))
        env = os.environ | {"SLURM_CONF": str(write(folder / "slurm.conf", settings))}
        write(folder / "munge.key", os.urandom(32).hex()).chmod(0o600)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]

        def ask(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout

        munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files]
        with (
            daemon(folder, *munge, ready=(folder / "munge.sock").exists),
            daemon(folder, "slurmctld", "-D", env=env, ready=lambda: "UP" in ask("scontrol", "ping")),
            daemon(folder, "slurmd", "-D", "-N", "quartz7", env=env, ready=lambda: "idle" in ask("sinfo", "-o%T")),
        ):
            yield folder


@pytest.fixture
def slurm(cluster, monkeypatch):
    """Calls one of Slurm's commands. The stand-in is on the PATH of both the login node and the jobs."""
    monkeypatch.setenv("SLURM_CONF", f"{cluster}/slurm.conf")
    monkeypatch.setenv("PATH", f"{cluster}/bin:{os.environ['PATH']}")

    def call(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    yield call
    call("scancel", f"--user={getpass.getuser()}")
    wait_until(lambda: not call("squeue", "--noheader"), "an empty queue")
