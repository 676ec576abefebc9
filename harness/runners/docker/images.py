"""Build a recipe layer by layer. Each tag comes from its content, so nothing unchanged is built again."""

import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker.errors import APIError

from harness.builds.cache import SCRATCH, cache_folder, digest, lock
from harness.builds.recipe import Layer, Recipe, interpreter_layer
from harness.builds.sources import proxies
from harness.domain.errors import GpumatrixError, HostError, StackError
from harness.domain.execution import Log, plain
from harness.runners.docker.archives import files_under, pack
from harness.runners.docker.engine import Engine, engine_error

IMAGES, LAYERS = "gpumatrix", "gpumatrix-layer"
UNFINISHED = "gpumatrix.unfinished"  # "yes" on what a failed or interrupted build leaves
NOT_THE_STACK = (
    r"(?i)no space left|(could not|failure in name|failure) resol|name or service not known|failed to fetch|"
    r"connection (refused|reset|timed out)|network is unreachable|certificate verif|max retries exceeded|"
    r"non-zero code: 1(37|43)"
)


def _tags(layers: list[Layer], base_id: str) -> list[str]:
    tags, content = [], base_id
    for layer in layers:
        content = digest(content, layer.instructions, layer.pins)
        tags.append(f"{LAYERS}:{layer.name}-{content}")
    return tags


def ensure_interpreter(engine: Engine, base: str, base_id: str, offline: bool, log: Log) -> str:
    """The tag of the base with Python added: the first layer of every recipe on that base."""
    layer = interpreter_layer()
    (tag,) = _tags([layer], base_id)
    _ensure_layer(engine, None, layer, base, tag, offline, log)
    return tag


def ensure_image(
    engine: Engine, recipe: Recipe, base: str, base_id: str, stack_id: str, offline: bool, log: Log
) -> str:
    """The image's tag."""
    tags = _tags(recipe.layers, base_id)
    final = f"{IMAGES}:{stack_id}-{tags[-1].rpartition('-')[2][:12]}"
    if engine.image(final):
        log.write(f"==> image {final} is up to date\n")
        log.progress.doing(f"using {final}")
        return final
    for layer, parent, tag in zip(recipe.layers, [base, *tags], tags, strict=False):
        _ensure_layer(engine, recipe, layer, parent, tag, offline, log)
    engine.client.api.tag(tags[-1], IMAGES, final.partition(":")[2])
    return final


def _ensure_layer(
    engine: Engine, recipe: Recipe | None, layer: Layer, parent: str, tag: str, offline: bool, log: Log
) -> None:
    # Locked, since two builds of one layer would each store a copy.
    with lock(tag.partition(":")[2]), tempfile.TemporaryDirectory(dir=cache_folder(SCRATCH)) as folder:
        if not engine.image(tag):
            if recipe:
                recipe.stage(layer, Path(folder))
            _build_layer(engine, Path(folder), layer, parent, tag, offline, log)


def _build_layer(engine: Engine, folder: Path, layer: Layer, parent: str, tag: str, offline: bool, log: Log) -> None:
    dockerfile = f"FROM {parent}\nLABEL {engine.owned} {UNFINISHED}=yes\n{layer.instructions}LABEL {UNFINISHED}=no\n"
    needs_network = layer.name in ("interpreter", "setup") and not offline
    log.step(f"building the {layer.name} layer")
    context: Any = pack({"Dockerfile": dockerfile.encode(), **files_under(folder)})
    events = engine.client.api.build(
        fileobj=context,
        custom_context=True,
        tag=tag,
        decode=True,
        rm=True,
        forcerm=True,
        nocache=True,  # the tags are the cache
        network_mode="host" if needs_network else "none",
        buildargs=proxies() if needs_network else {},  # Docker keeps these out of the history
    )
    output, error = "", None
    for event in events:
        text = event.get("stream", "")
        log.write(text)
        output = (output + text)[-4000:]
        if text.startswith("Step "):
            log.progress.detail(text.strip()[:60])
        error = error or event.get("error")  # a failed step raises nothing
    if error or not engine.image(tag):
        raise _failure(engine, layer, error or "the engine gave no image", plain(output), offline)


def _failure(engine: Engine, layer: Layer, error: str, output: str, offline: bool) -> GpumatrixError:
    engine.client.ping()  # a stopping engine reports an ordinary failed step
    if layer.name == "interpreter" and "non-zero code" in error:
        fix = "Run without --offline." if offline else "Check the network, or use a base that has Python 3."
        return HostError("The base image has no Python, and apt-get could not add it.", fix)
    if layer.name != "setup" or "non-zero code" not in error:
        return engine_error(f"Could not build the {layer.name} layer", error)
    step = output[output.rfind("\nStep ") :].strip().splitlines()
    said = [line for line in step[1:] if line.strip() and not re.match(r" ---> |Removing intermediate", line)]
    cause = " ".join([f"{error}.", *said[-3:]])
    if re.search(NOT_THE_STACK, error + "\n".join(step)):
        return HostError(cause, "Run without --offline." if offline else "Check the network, the proxy and the disk.")
    if "command -v g++" in error:
        return HostError(f"Could not add a C++ compiler. {' '.join(said[-3:])}", "Use a base with g++ or with apt.")
    return StackError(cause, "Mend that `setup` line; it runs as root, under sh -e.")


def removable_images(engine: Engine) -> list[str]:
    """By tag as well as label: an image that the user built on ours inherits the label."""
    names = []
    for image in engine.client.api.images(filters={"label": engine.owned}):
        tags = [tag for tag in image.get("RepoTags") or [] if not tag.startswith("<none>")]
        names += [tag for tag in tags if tag.split(":")[0] in (IMAGES, LAYERS, "gpumatrix-base")]
        if not tags and image["Labels"].get(UNFINISHED) == "yes":
            names.append(image["Id"])
    return names


def remove_image(engine: Engine, name: str) -> bool:
    with suppress(APIError):  # in use
        engine.client.api.remove_image(name)
        return True
    return False
