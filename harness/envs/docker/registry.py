"""Pull and push images that passed. Every host can compute the tag under which a registry has a cell's image."""

import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from docker import auth
from docker.errors import APIError
from docker.models.images import Image
from pydantic import BaseModel

from harness.envs.cache import digest
from harness.envs.docker.engine import OWNER_LABEL, Engine, engine_errors, follow
from harness.envs.docker.images import PULLED
from harness.envs.docker.recipe import PYTHON
from harness.envs.docker.removal import remove_image
from harness.envs.local_wheels import named_packages, wheels_in
from harness.envs.project_files import project_hash
from harness.envs.runner import Environment
from harness.envs.source_builds import project_builds
from harness.envs.sources import sources_for
from harness.model.cell import BaseImage, Cell
from harness.model.credentials import without_credentials
from harness.model.errors import HostError
from harness.model.progress import Log

RECIPE_VERSION = 2  # raise it when images gain something that a cell needs, so that older ones are not pulled
CONTENTS_LABEL = "gpumatrix.contents"
ABSENT = r"(?i)(manifest|name) unknown|(manifest for .*|unknown: (artifact|repository) \S+) not found|: not found$"
LONGEST_LINE = 65_000  # bytes. Docker refuses a longer one, and Podman 4 silently drops it with all that follow
REGISTRY_FIX = (
    "Check the address and `docker login`. A registry without TLS must be among the engine's insecure-registries."
)


class Contents(BaseModel):
    """What a host that pulls the image could not work out for itself."""

    recipe: str
    packages: dict[str, str]
    dockerfile: str | None
    base_id: str | None
    base_digest: str | None
    local_wheels: dict[str, str] = {}
    replaced_torch: str | None = None


def recipe_key(cell: Cell, compiler: bool, machine: str) -> str:
    """Return the cell's tag in a registry. It hashes what was asked for, so it needs neither a base nor an index.

    A wheel that `packages` takes from a folder counts by its content, and so does the project.
    """
    pinned = [asdict(cell.pinned)[part] for part in ("wheels", "versions", "base")] if cell.pinned else []
    asked = without_credentials(json.dumps(cell.image_key[1:]), [])
    unlocked = set() if cell.pinned and cell.pinned.wheels else named_packages(cell)  # a lock has their hashes
    local = wheels_in(sources_for(cell.settings.index).folders, unlocked) if unlocked else []
    more = [*filter(None, (*pinned, sorted({wheel.sha256 for wheel in local}), cell.may_keep_base_torch))]
    if project := cell.settings.project:
        more += [project_hash(project), *([build.settings, build.version] for build in project_builds(cell))]
    return f"{cell.stack.id}-{digest(RECIPE_VERSION, asked, compiler, machine, more)[:12]}"


@dataclass
class Registry:
    """A repository of images that passed. One is found by its tag, and then taken by digest."""

    engine: Engine
    repository: str
    offline: bool
    digests: dict[str, str | None] = field(default_factory=dict)  # so that a tag that moves cannot split a run

    def local_tag(self, recipe: str) -> str:
        return f"{PULLED}:{recipe}-{self.engine.labels[OWNER_LABEL][:8]}"

    def digest_of(self, recipe: str, log: Log) -> str | None:
        """Return the digest of the recipe's image, or None if the registry has none."""
        if recipe not in self.digests:
            with engine_errors("The engine failed"):
                self.digests[recipe] = self._look_up(recipe, log)
        return self.digests[recipe]

    def _look_up(self, recipe: str, log: Log) -> str | None:
        name = f"{self.repository}:{recipe}"
        if self.offline:
            return self._local_digest(self.engine.image(self.local_tag(recipe)))
        try:
            if not self.engine.podman:
                return str(self.engine.client.images.get_registry_data(name).id)
            self.engine.pull(name, REGISTRY_FIX, log)  # Podman cannot ask without pulling
            image = self.engine.client.images.get(name)
            self._tag_locally(image, recipe)
            remove_image(self.engine, name)
            return self._local_digest(image)
        except (APIError, HostError) as error:
            said = error.cause if isinstance(error, HostError) else str(error.explanation)
            if re.search(ABSENT, said):
                return None
            raise HostError(f"Could not ask for {name}: {said}", REGISTRY_FIX) from error

    def _tag_locally(self, image: Image, recipe: str) -> None:
        """Give a pulled image our tag. The image that had it is removed, since `clean` could not find it untagged."""
        tag = self.local_tag(recipe)
        if (earlier := self.engine.image(tag)) and earlier.id != image.id:
            remove_image(self.engine, tag)
        image.tag(*tag.split(":"))

    def _local_digest(self, image: Image | None) -> str | None:
        repository = self.repository.removeprefix("docker.io/")  # Docker leaves that out
        places = [place.split("@") for place in image.attrs.get("RepoDigests") or ()] if image else []
        return next((found for name, found in places if f"/{name}".endswith(f"/{repository}")), None)

    def pull(self, recipe: str, log: Log) -> Environment:
        reference = f"{self.repository}@{self.digests[recipe]}"
        tag = self.local_tag(recipe)
        with engine_errors(f"Could not pull {reference}"), self.engine.lock(f"pull-{recipe}"):
            if not self._local_digest(self.engine.image(reference)):  # Podman 4 finds a digest under any name
                self.engine.pull(reference, REGISTRY_FIX, log)
            image = self.engine.client.images.get(reference)
            self._tag_locally(image, recipe)
        with suppress(ValueError):
            held = Contents.model_validate_json(image.labels.get(CONTENTS_LABEL, ""))
            if held.recipe == recipe:
                base = BaseImage(held.base_id, held.base_digest) if held.base_id else None
                return Environment(
                    id=str(image.id),
                    python=PYTHON,
                    image=tag,
                    packages=held.packages,
                    base=base,
                    recipe=recipe,
                    pull=reference,
                    dockerfile=held.dockerfile,
                    local_wheels=held.local_wheels,
                    replaced_torch=held.replaced_torch,
                )
        raise HostError(f"{reference} is not what `push` made of {recipe}.", "Push it again, or leave out --registry.")

    def push(self, image_id: str, contents: Contents, labels: Mapping[str, str], log: Log) -> str:
        """Label the image, push it, and return its address by digest."""
        name = f"{self.repository}:{contents.recipe}"
        api = self.engine.client.api
        labels = {**labels, CONTENTS_LABEL: contents.model_dump_json()}
        # One instruction, since each makes an image.
        dockerfile = " \\\n".join([f"FROM {image_id}\nLABEL", *(label_line(*label) for label in labels.items())])
        log.step(f"pushing {name}")
        with engine_errors(f"Could not push {name}"):
            # Without `rm`, Podman keeps the build's container, and with it the image, for ever.
            built = api.build(fileobj=io.BytesIO(dockerfile.encode()), tag=name, rm=True, forcerm=True, decode=True)
            follow(built, f"Could not label {image_id[:19]}", REGISTRY_FIX, log)
            try:
                # The SDK sends no header without a login, which Docker 28.3.3 cannot take.
                has_login = auth.get_config_header(api, auth.resolve_repository_name(self.repository)[0])
                events = api.push(name, stream=True, auth_config=None if has_login else {}, decode=True)
                pushed = follow(events, f"Could not push {name}", REGISTRY_FIX, log) or self._local_digest(
                    self.engine.image(name)
                )
            finally:
                remove_image(self.engine, name)
        if not pushed:
            raise HostError(f"The engine named no digest for {name}.", REGISTRY_FIX)
        return f"{self.repository}@{pushed}"


def label_line(key: str, value: str) -> str:
    quoted = re.sub(r'(["\\$])', r"\\\1", " ".join(value.splitlines()))
    if len(quoted.encode()) > LONGEST_LINE:
        raise HostError(
            f"The label {key} would take {len(quoted.encode()):,} bytes, and an engine takes {LONGEST_LINE:,}.",
            "Shorten the workarounds' notes or the `setup` lines, and run the cells again.",
        )
    return f'  {key}="{quoted}"'
