"""Remove what we made on the engine."""

from collections.abc import Iterator
from contextlib import suppress

from docker.errors import APIError

from harness.runners.docker.engine import Engine, trouble
from harness.runners.docker.images import removable_images, remove_image


def clean_engine(engine: Engine, dry_run: bool) -> Iterator[str]:
    """What was removed, or would be. Whatever is in use stays."""
    with trouble("Could not clean the engine"):
        yield from (f"container {name}" for name in engine.abandoned())
        if not dry_run:
            engine.sweep()
        # Newest first, as the engine lists them, so that children go before their parents.
        yield from (f"image {name}" for name in removable_images(engine) if dry_run or remove_image(engine, name))
        for volume in engine.client.volumes.list(filters={"label": engine.owned}):
            with suppress(APIError):
                if not dry_run:
                    volume.remove()
                yield f"volume {volume.name}"
