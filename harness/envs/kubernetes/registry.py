"""Find the image that `push` made of a cell, by asking the registry itself: a cluster's user may have no engine."""

import base64
import hashlib
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from itertools import product
from urllib.parse import urljoin, urlsplit

import requests
from docker import auth
from docker.errors import DockerException

from harness.envs.docker.hosts import LOOPBACK
from harness.envs.docker.images import BUILT_LABEL, PULLED
from harness.envs.docker.recipe import PYTHON
from harness.envs.docker.registry import CONTENTS_LABEL, Contents, recipe_key
from harness.envs.kubernetes.placement import MACHINES
from harness.envs.local_wheels import changed_since
from harness.envs.project import checked_packages
from harness.envs.project_files import project_hash
from harness.envs.runner import Environment
from harness.envs.source_builds import settings_hash
from harness.envs.uv import Platform
from harness.model.cell import BUNDLED, FROM_BASE, BaseImage, Cell
from harness.model.errors import HostError
from harness.vendors import gpu_vendors
from harness.vendors.torch_builds import releases

ANSWER_SECONDS = 30
MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.list.v2+json"
)
REGISTRY_FIX = (
    "Check the address and `docker login`. REQUESTS_CA_BUNDLE names a private authority's certificate, and "
    "`insecure_registry: true` under `kubernetes` allows plain HTTP."
)
PUSH_FIX = "With the same matrix, run `gpumatrix build --runner docker` and `gpumatrix push --unverified --registry`."


@dataclass(frozen=True)
class Pushed:
    """A cell's image in the registry."""

    cell: Cell  # with what the image's base decided
    machine: str
    environment: Environment
    builds: Mapping[str, str]  # each package that was built from source, with the hash of its settings


class PushedImages:
    """The images of one repository. Each is looked up once, so that a tag that moves cannot split a run."""

    def __init__(self, repository: str, is_insecure: bool = False) -> None:
        self.repository = repository
        self.host, name = auth.resolve_repository_name(repository)
        server = "registry-1.docker.io" if self.host == auth.INDEX_NAME else self.host
        self.url = f"https://{server}/v2/{name}/"
        self.may_be_plain = is_insecure or urlsplit(self.url).hostname in LOOPBACK
        self.session = requests.Session()
        self.authorization: dict[str, str] = {}
        self.mutex = threading.Lock()
        self._tags: set[str] | HostError | None = None
        self._images: dict[str, Pushed] = {}

    def find(self, cell: Cell, compiler: bool, machines: Sequence[str]) -> Pushed:
        """Return the cell's image for the first of these processor architectures that has one."""
        with self.mutex:
            for machine, built in product(machines, _as_built(cell)):
                if (tag := recipe_key(built, compiler, machine)) in self.tags():
                    if tag not in self._images:
                        self._images[tag] = self._read(tag, built, machine)
                    return _require_builds(replace(self._images[tag], cell=built))
        kind = f" for {machines[0]}" if len(machines) == 1 else ""
        raise HostError(f"{self.repository} has no image of {cell.stack.id}{kind} with this cell's settings.", PUSH_FIX)

    def newest_cpu_torch(self, cell: Cell) -> str | None:
        """Return the newest torch that has been pushed for a CPU cell that names none."""
        with suppress(HostError):  # the cell itself reports it
            for version in reversed([one for release in releases() for one in release.versions]):
                builds = _as_built(replace(cell, stack=replace(cell.stack, torch=version)))
                if any(recipe_key(*one) in self.tags() for one in product(builds, (False, True), MACHINES)):
                    return version
        return None

    def tags(self) -> set[str]:
        if self._tags is None:
            try:
                with self._errors():
                    self._tags = set(self._listed())
            except HostError as error:
                self._tags = error
        if isinstance(self._tags, HostError):
            raise self._tags
        return self._tags

    def _listed(self) -> Iterator[str]:
        try:
            page = self._get("tags/list")
        except requests.exceptions.SSLError:
            if not self.may_be_plain:
                raise
            self.url = self.url.replace("https:", "http:", 1)
            page = self._get("tags/list")
        while page.status_code != HTTPStatus.NOT_FOUND:  # then nothing has been pushed there
            page.raise_for_status()
            yield from page.json()["tags"] or ()
            if "next" not in page.links:
                return
            page = self._get(page.links["next"]["url"])

    def _read(self, tag: str, cell: Cell, machine: str) -> Pushed:
        with self._errors():
            whole = self._fetch(f"manifests/{tag}")
            manifest = whole.json()
            if "manifests" in manifest:  # an engine on containerd's store may push an index
                own = [one for one in manifest["manifests"] if one["platform"]["architecture"] == machine]
                manifest = self._fetch(f"manifests/{own[0]['digest']}").json()
            image_id = manifest["config"]["digest"]
            labels = self._fetch(f"blobs/{image_id}").json()["config"].get("Labels") or {}
        reference = f"{self.repository}@sha256:{hashlib.sha256(whole.content).hexdigest()}"
        held = None
        with suppress(ValueError):
            held = Contents.model_validate_json(labels.get(CONTENTS_LABEL, ""))
        if not held or held.recipe != tag:
            raise HostError(f"{reference} is not what `push` made of {tag}.", "Push it again.")
        # The tag covers only the local wheels that `packages` names. The label lists their dependencies too.
        if changed := changed_since(held.local_wheels, held.packages, cell):
            raise HostError(f"The registry's image of {cell.stack.id} lacks this host's {min(changed)}.", PUSH_FIX)
        environment = Environment(
            id=image_id,
            python=PYTHON,
            image=f"{PULLED}:{tag}",
            packages=held.packages,
            base=BaseImage(held.base_id, held.base_digest) if held.base_id else None,
            recipe=tag,
            pull=reference,
            dockerfile=held.dockerfile,
            local_wheels=held.local_wheels,
            replaced_torch=held.replaced_torch,
        )
        built = {key.removeprefix(BUILT_LABEL): labels[key].split(":") for key in labels if key.startswith(BUILT_LABEL)}
        if project := cell.settings.project:
            platform = Platform(cell.stack.python, "aarch64" if machine == "arm64" else "x86_64")
            own = [package for layer, (package, _) in built.items() if layer.startswith("project")]
            checked = list(dict.fromkeys([*own, *checked_packages(cell, platform, held.packages)]))
            environment = replace(environment, project_hash=project_hash(project), checked_packages=checked)
        return Pushed(cell, machine, environment, dict(built.values()))

    def _fetch(self, path: str) -> requests.Response:
        response = self._get(path)
        response.raise_for_status()
        return response

    def _get(self, path: str) -> requests.Response:
        def ask() -> requests.Response:
            headers = {"Accept": MANIFESTS, **self.authorization}
            return self.session.get(urljoin(self.url, path), headers=headers, timeout=ANSWER_SECONDS)

        response = ask()
        if response.status_code != HTTPStatus.UNAUTHORIZED:
            return response
        self.authorization = {"Authorization": self._log_in(response.headers.get("WWW-Authenticate", ""))}
        return ask()

    def _log_in(self, challenge: str) -> str:
        """Answer the registry's challenge with what `docker login` has stored, and return the header."""
        stored = {key.lower(): value for key, value in (auth.load_config().resolve_authconfig(self.host) or {}).items()}
        login = f"{stored.get('username', '')}:{stored.get('password', '')}"
        basic = f"Basic {base64.b64encode(login.encode()).decode()}"
        if not challenge.lower().startswith("bearer"):
            return basic
        asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = asked.pop("realm")
        if not realm.startswith("https:") and not self.may_be_plain:
            raise requests.RequestException("it asks for the login over plain HTTP")
        if token := stored.get("identitytoken"):
            form = asked | {"grant_type": "refresh_token", "refresh_token": token, "client_id": "gpumatrix"}
            response = self.session.post(realm, form, timeout=ANSWER_SECONDS)
        else:
            headers = {"Authorization": basic} if stored else {}
            response = self.session.get(realm, params=asked, headers=headers, timeout=ANSWER_SECONDS)
        response.raise_for_status()
        return f"Bearer {response.json().get('token') or response.json()['access_token']}"

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (requests.RequestException, DockerException) as error:
            raise HostError(f"Could not ask {self.repository} for its images: {error}", REGISTRY_FIX) from error
        except (LookupError, TypeError) as error:
            raise HostError(f"{self.repository} does not answer as a registry does.", REGISTRY_FIX) from error


def _require_builds(image: Pushed) -> Pushed:
    """Raise if a package was compiled for other cards or with other variables, which the tag cannot tell."""
    wanted = {settings_hash(image.cell, has_device_code) for has_device_code in (False, True)}
    if others := [name for name, settings in image.builds.items() if settings not in wanted]:
        raise HostError(f"The registry's image of {image.cell.stack.id} has another build of {min(others)}.", PUSH_FIX)
    return image


def _as_built(cell: Cell) -> list[Cell]:
    """Return what the cell may have become on the host that built it, where its base decided what it leaves open."""
    stack = cell.stack
    stacks = [stack]
    if cell.may_keep_base_torch:
        kept = replace(stack, torch=FROM_BASE, extras=tuple(one for one in stack.extras if one[1] != BUNDLED))
        if stack.toolkit == "cpu":
            stacks += [replace(kept, toolkit=one.toolkit, toolkit_version=FROM_BASE) for one in gpu_vendors()]
        stacks.append(kept.with_version(stack.toolkit, FROM_BASE) if stack.toolkit in cell.unnamed - {"cpu"} else kept)
    if cell.python_is_default and stack.python != FROM_BASE:
        stacks += [replace(one, python=f"3.{minor}") for one in stacks for minor in range(20, 7, -1)]
    return [replace(cell, stack=one) for one in stacks]
