"""Remove our images, containers and volumes from an engine."""

import re
from collections.abc import Iterator
from contextlib import suppress

from docker.errors import APIError, NotFound

from harness.envs.docker.engine import OWNER_LABEL, Engine, engine_errors
from harness.envs.docker.images import COMMITTED, IMAGES, LAYERS, PULLED, UNFINISHED

PODMAN_PREFIX = "(localhost/|docker.io/library/)?"  # before a name that has no registry


def _removable_images(engine: Engine) -> list[str]:
    """Return our images, by tag as well as by label: an image that the user built on ours inherits the label."""
    ours = rf"(.*/)?{PULLED}:.*-{engine.labels[OWNER_LABEL][:8]}"  # these bear the label of whoever built them
    tags = (tag for image in engine.client.api.images() for tag in image.get("RepoTags") or ())
    names = [tag for tag in tags if re.fullmatch(ours, tag)]
    for image in engine.client.api.images(filters={"label": engine.owned}):
        named = [tag for tag in image.get("RepoTags") or [] if not tag.startswith("<none>")]
        names += [tag for tag in named if re.match(rf"{PODMAN_PREFIX}({IMAGES}|{LAYERS}|gpumatrix-base):", tag)]
        if not named:
            details = engine.image(image["Id"])
            is_committed = details and str(details.attrs.get("Comment")).startswith(COMMITTED)
            if is_committed or image["Labels"].get(UNFINISHED) == "yes":
                names.append(image["Id"])
    return names


def remove_image(engine: Engine, name: str) -> bool:
    """Remove an image unless it is in use, and return whether it was removed."""
    with suppress(APIError):  # in use
        pulled = engine.image(name) if f"{PULLED}:" in name else None
        engine.client.api.remove_image(name)
        # Docker keeps an image for its digest's sake. containerd's store lists that among the tags.
        if pulled and sum("@" not in tag for tag in pulled.tags) == 1:
            for place in pulled.attrs.get("RepoDigests") or ():
                with suppress(NotFound):
                    engine.client.api.remove_image(place)
        return True
    return False


def clean_engine(engine: Engine, dry_run: bool) -> Iterator[str]:
    """Remove our containers, images and volumes, and yield a line for each. Whatever is in use stays."""
    with engine_errors("Could not clean the engine"):
        yield from (f"container {name}" for name in engine.abandoned())
        if not dry_run:
            engine.remove_abandoned()
        # Newest first, as the engine lists them, so that children go before their parents.
        yield from (f"image {name}" for name in _removable_images(engine) if dry_run or remove_image(engine, name))
        for volume in engine.client.volumes.list(filters={"label": engine.owned}):
            with suppress(APIError):
                if not dry_run:
                    volume.remove()
                yield f"volume {volume.name}"
