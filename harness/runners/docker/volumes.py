"""Files that go to an engine once, and are then given read-only to each container."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from docker.errors import NotFound
from docker.models.containers import Container
from docker.types import Mount

from harness.builds.cache import digest
from harness.domain.execution import Log
from harness.runners.docker.archives import pack
from harness.runners.docker.engine import Engine

COMPLETE = "complete"  # written last


@dataclass(frozen=True)
class Cargo:
    what: str
    content_hash: object
    files: Mapping[str, bytes | Path]
    place: str

    def _volume(self, engine: Engine) -> str:
        return f"gpumatrix-{self.what}-{digest(self.content_hash, engine.labels)}"

    def deliver(self, engine: Engine, image: str, log: Log) -> Mount:
        name = self._volume(engine)
        with engine.lock(name):
            try:
                engine.client.volumes.get(name)
            except NotFound:
                engine.client.volumes.create(name, labels=engine.labels)
            with engine.container(image, ["true"], mounts=[Mount("/cargo", name)]) as helper:
                if not _has(helper, f"/cargo/{COMPLETE}"):
                    log.step(f"copying the {self.what} to the engine")
                    helper.put_archive("/cargo", pack({**self.files, COMPLETE: b""}))
        return Mount(self.place, name, read_only=True)


def _has(container: Container, path: str) -> bool:
    try:
        list(container.get_archive(path)[0])
    except NotFound:
        return False
    return True
