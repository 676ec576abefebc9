"""Made-up Nodes, and a registry that serves only what describes an image."""

import hashlib
import json
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from harness.envs.docker.registry import CONTENTS_LABEL, Contents, recipe_key

GPU = "nvidia.com/gpu"


def node(name, product=None, cards=0, offered=None, ready=True, labels=(), **spec):
    """Return a Node with the labels that NVIDIA's gpu-feature-discovery gives it."""
    common = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "kubernetes.io/hostname": name}
    found = {f"{GPU}.product": product, f"{GPU}.count": str(cards)} if product else {}
    room = {"cpu": "8", "memory": "32Gi", "pods": "20"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": common | found | dict(labels)},
        "spec": spec,
        "status": {
            "capacity": room | ({GPU: str(cards)} if cards else {}),
            "allocatable": room | ({GPU: str(cards if offered is None else offered)} if cards else {}),
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def image_config(tag, layers=(), packages=(), **more):
    contents = Contents(recipe=tag, packages=dict(packages), dockerfile=None, base_id=None, base_digest=None, **more)
    settings = {
        "Env": ["PATH=/opt/venv/bin:/usr/local/bin:/usr/bin"],
        "Labels": {CONTENTS_LABEL: contents.model_dump_json()},
    }
    return {
        "architecture": "amd64",
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": layers},
    }


class Registry(ThreadingHTTPServer):
    """It lists one tag a page. With `login`, it wants a token, which it gives for that user:password."""

    login = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answers)
        self.host = f"127.0.0.1:{self.server_port}"
        self.repository = f"{self.host}/team/images"
        self.tags = []
        self.files = {}

    def put(self, kind, document, *names):
        data = json.dumps(document).encode()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        self.files |= {f"/v2/team/images/{kind}/{name}": data for name in (digest, *names)}
        return digest

    def push(self, cell, machine="amd64", config=None):
        tag = recipe_key(cell, False, machine)
        self.tags.append(tag)
        return self.put("manifests", {"config": {"digest": self.put("blobs", config or image_config(tag))}}, tag)


class Answers(BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(1)[:1] == b"\x16":  # a TLS handshake, which has no end of line to wait for
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_GET(self):
        registry = self.server
        url = urlsplit(self.path)
        given = self.headers["Authorization"]
        if url.path == "/token":
            is_known = given == f"Basic {b64encode(registry.login.encode()).decode()}"
            self.answer(200 if is_known and "scope" in url.query else 401, b'{"token": "granted"}')
        elif registry.login and given != "Bearer granted":
            challenge = f'Bearer realm="http://{registry.host}/token",scope="repository:team/images:pull"'
            self.answer(401, b"", {"WWW-Authenticate": challenge})
        elif url.path.endswith("/tags/list") and registry.tags:
            page = int(parse_qs(url.query).get("page", [0])[0])
            more = {"Link": f'<{url.path}?page={page + 1}>; rel="next"'} if registry.tags[page + 1 :] else {}
            self.answer(200, json.dumps({"tags": [registry.tags[page]]}).encode(), more)
        else:
            self.answer(200 if url.path in registry.files else 404, registry.files.get(url.path, b""))

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving_registry():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=[0.01], daemon=True).start()
        yield registry
        registry.shutdown()
