"""A real Kubernetes cluster for the tests.

etcd, the API server, the scheduler and the controller manager run on this host's loopback. The one kubelet runs in the
emulated guest, and ssh carries its two connections.
"""

import hashlib
import json
import re
import shutil
import socket
import subprocess
import tarfile
import uuid
from contextlib import ExitStack, contextmanager
from importlib.metadata import distributions

import pytest
import requests
from engines import BASE, REGISTRY, boot, folders, guest
from filelock import FileLock
from kubernetes_stand_ins import image_config
from lab import wait_until
from support import ROOT, put_tool, write
from uv import find_uv_bin

from harness.envs.docker.recipe import PREFIX, add_bytecode
from harness.envs.docker.registry import recipe_key
from harness.envs.local_wheels import used_by
from harness.envs.uv import find_python
from harness.model.progress import Log, Progress

# The API server reaches a kubelet by its node's name, so that is an address on loopback.
NODE = "127.0.0.77"
SITE = "lib/python3.11/site-packages"
CLUSTER = "orchard-east"
CONTROLLERS = "job,ttl-after-finished,garbagecollector,serviceaccount,resourcequota,nodelifecycle"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class ControlPlane:
    def __init__(self, folder):
        self.folder = folder
        self.port = int((folder / "port").read_text())
        self.admin = folder / "admin"

    def kubeconfig(self, path, token, namespace="default", port=None):
        authority = self.folder / "apiserver.crt"
        cluster = {"server": f"https://127.0.0.1:{port or self.port}", "certificate-authority": str(authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CLUSTER,
            "clusters": [{"name": CLUSTER, "cluster": cluster}],
            "users": [{"name": "tester", "user": {"token": token}}],
            "contexts": [{"name": CLUSTER, "context": {"cluster": CLUSTER, "user": "tester", "namespace": namespace}}],
        }
        return write(path, json.dumps(config))

    def kubectl(self, *words, given=None, check=True):
        command = ["kubectl", "--kubeconfig", self.admin, "--cache-dir", self.folder / "cache", *words]
        done = subprocess.run(command, input=given and json.dumps(given), capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def await_untainted(self, node):
        """A new node counts as NotReady until the controller has looked at it."""
        wait_until(lambda: "not-ready" not in self.kubectl("get", "node", node, "-ojsonpath={.spec.taints}"), node)


@contextmanager
def running(log, *command):
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def started_control_plane(folder):
    write(folder / "port", str(free_port()))
    plane = ControlPlane(folder)
    token = uuid.uuid4().hex
    write(folder / "tokens", f"{token},admin,admin,system:masters")
    plane.kubeconfig(plane.admin, token)
    key = folder / "key.pem"
    subprocess.run(["openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", key], check=True)
    store = f"http://127.0.0.1:{free_port()}"
    with ExitStack() as stack:

        def start(program, **flags):
            words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            stack.enter_context(running(folder / f"{program}.log", program, *words))

        peers = f"http://127.0.0.1:{free_port()}"
        start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=store,
            advertise_client_urls=store,
            listen_peer_urls=peers,
        )
        start(
            "kube-apiserver",
            etcd_servers=store,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=plane.port,
            cert_dir=folder,
            token_auth_file=folder / "tokens",
            authorization_mode="RBAC",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_account_issuer="tests",
            service_cluster_ip_range="10.96.0.0/24",
            kubelet_preferred_address_types="Hostname",
        )
        wait_until(
            lambda: plane.kubectl("get", "--raw=/readyz", check=False), (folder / "kube-apiserver.log").read_text
        )
        common = {"kubeconfig": plane.admin, "leader_elect": "false", "secure_port": 0}
        start("kube-scheduler", **common)
        # A busy emulator, or a node that a test has made up, must not count as lost.
        patience = {"node_monitor_grace_period": "3h", "node_startup_grace_period": "3h"}
        start("kube-controller-manager", controllers=CONTROLLERS, **patience, **common)
        yield plane


@contextmanager
def started_node(plane):
    boot()
    home, shared = folders()
    given = shared / "node"
    given.mkdir(exist_ok=True)
    port = free_port()
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": "127.0.0.1",
        "port": port,
        "healthzPort": 0,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "makeIPTablesUtilChains": False,
        "runtimeRequestTimeout": "15m",
        "resolvConf": "",
        "clusterDNS": ["127.0.0.1"],
        "nodeStatusUpdateFrequency": "30s",
    }
    tunnels = ["-R", f"127.0.0.1:{plane.port}:127.0.0.1:{plane.port}", "-L", f"{NODE}:{port}:127.0.0.1:{port}"]
    ssh = ["ssh", "-F", home / "ssh_config", "-N", "-o", "ExitOnForwardFailure=yes", *tunnels, "far-rig"]
    with FileLock(shared / "node.lock"), running(plane.folder / "ssh.log", *ssh):
        write(given / "kubelet.yaml", json.dumps(settings))
        write(given / "kubeconfig", plane.kubectl("config", "view", "--flatten"))
        shutil.copy(shutil.which("kubelet"), given)
        shutil.copy(ROOT / "tests/guest/node", given)
        try:
            guest("run", "sh", given / "node", "start", NODE)
            wait_until(lambda: " Ready " in plane.kubectl("get", "node", NODE, check=False), "the kubelet")
            plane.await_untainted(NODE)
            yield
        finally:
            guest("run", "sh", given / "node", "stop")
            plane.kubectl("delete", "node", NODE, check=False)


class Namespace:
    """A `restricted` namespace, and the kubeconfig of a service account that has only the Role that we ship."""

    def __init__(self, plane, folder):
        self.plane = plane
        self.name = f"team-{uuid.uuid4().hex[:8]}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        plane.kubectl(
            "create",
            "-f-",
            given={"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}},
        )
        self.account = f"--serviceaccount={self.name}:tester"
        self.kubectl("apply", "-f", ROOT / "examples/kubernetes/role.yml")
        self.kubectl("create", "serviceaccount", "tester")
        self.kubectl("create", "rolebinding", "gpumatrix", "--role=gpumatrix", self.account)
        self.token = self.kubectl("create", "token", "tester", "--duration=3h").strip()
        self.kubeconfig = plane.kubeconfig(folder / "kubeconfig", self.token, self.name)
        wait_until(lambda: self.kubectl("get", "serviceaccount", "default", check=False), "its default account")

    def kubectl(self, *words, **options):
        return self.plane.kubectl("--namespace", self.name, *words, **options)

    def items(self, kind):
        return json.loads(self.kubectl("get", kind, "--output=json"))["items"]

    def allow_listing_nodes(self):
        self.kubectl("apply", "-f", ROOT / "examples/kubernetes/cluster-role.yml")
        self.kubectl("create", "clusterrolebinding", self.name, "--clusterrole=gpumatrix-nodes", self.account)


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with started_control_plane(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane


@pytest.fixture(scope="module")
def kubelet(control_plane):
    with started_node(control_plane):
        yield


@pytest.fixture
def namespace(control_plane, tmp_path, monkeypatch):
    made = Namespace(control_plane, tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(made.kubeconfig))
    yield made
    assert not made.items("jobs"), "a Job outlived its run"


@pytest.fixture
def made_up_node(control_plane):
    """Add a Node that has no kubelet. The real scheduler places pods on it, where they never start."""

    def add(item):
        names.append(item["metadata"]["name"])
        control_plane.kubectl("create", "-f-", given=item)
        if item["status"]["conditions"][0]["status"] == "True":
            control_plane.await_untainted(names[-1])

    names = []
    yield add
    control_plane.kubectl("delete", "node", *names)


def upload(repository, path, kind="layer.v1.tar"):
    """Put a file in the guest's registry unless it is there, and return its entry for a manifest."""
    api = f"http://{REGISTRY}/v2/{repository}/blobs"
    with path.open("rb") as file:
        digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        file.seek(0)
        if not requests.head(f"{api}/{digest}").ok:
            begun = requests.post(f"{api}/uploads/", params={"mount": digest, "from": f"library/{BASE}"})
            if begun.status_code != 201:
                requests.put(begun.headers["Location"], file, params={"digest": digest}).raise_for_status()
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": path.stat().st_size}


def environment_layer(repository, folder, *requirements, programs=()):
    """Install the packages as an image's virtual environment. Return that layer's entry, and their versions."""

    def unchanging(member):
        is_unused = re.search(r"site-packages/(bin|torch/(include|test))$|/torch/bin/.*[tT]est|/RECORD$", member.name)
        return None if is_unused else member.replace(mtime=1, uid=0, gid=0, mode=0o755, deep=False)

    venv = folder / "venv"
    site = venv / SITE
    write(venv / "pyvenv.cfg", "home = /usr/local/bin\n")
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python-version=3.11", "--target", site, *requirements]
    subprocess.run(install, check=True)
    add_bytecode(site, f"{PREFIX}/{SITE}", find_python("3.11", Log(Progress())))
    (venv / "bin").mkdir()
    (venv / "bin/python").symlink_to("/usr/local/bin/python3.11")
    for name in programs:
        put_tool(venv / "bin", name, programs[name])
    with tarfile.open(folder / "layer.tar", "w") as archive:
        archive.add(venv, PREFIX, filter=unchanging)
    entry = upload(repository, folder / "layer.tar")
    versions = {one.name.lower(): one.version for one in distributions(path=[str(site)])}
    (folder / "layer.tar").unlink()
    shutil.rmtree(venv)
    return entry, versions


def publish(repository, cell, layers, packages):
    """Put a cell's image in the registry as `push` does, from layers that were made outside the slow guest."""
    layers = [upload(repository, folders()[0] / f"bases/{BASE}.tar"), *layers]
    tag = recipe_key(cell, False, "amd64")
    digests = [layer["digest"] for layer in layers]
    config = image_config(tag, digests, packages, local_wheels=used_by(cell, packages, None))
    entry = upload(repository, write(f"{tag}.json", json.dumps(config)), "config.v1+json")
    kind = "application/vnd.oci.image.manifest.v1+json"
    manifest = {"schemaVersion": 2, "mediaType": kind, "config": entry, "layers": layers}
    url = f"http://{REGISTRY}/v2/{repository}/manifests/{tag}"
    requests.put(url, json.dumps(manifest), headers={"Content-Type": kind}).raise_for_status()
    return f"{REGISTRY}/{repository}"
