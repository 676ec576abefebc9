"""Build a cell's image layer by layer. Tags hash the content, so nothing is built twice."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from docker.models.images import Image

from harness.envs.cache import digest, scratch_folder
from harness.envs.docker.builds import build_in_image
from harness.envs.docker.engine import Engine, engine_error
from harness.envs.docker.recipe import APT_LAYERS, COMPILE, LINKED, PREFIX, Layer, Recipe, interpreter_layer
from harness.envs.docker.streams import files_under, pack
from harness.envs.prerequisites import install_failure
from harness.envs.source_builds import package_of, settings_hash
from harness.envs.sources import proxies
from harness.model.cell import Cell
from harness.model.errors import GpumatrixError, HostError, StackError
from harness.model.progress import Log, plain
from harness.model.threads import thread_pool

IMAGES = "gpumatrix"
LAYERS = "gpumatrix-layer"
PULLED = "gpumatrix-pulled"
UNFINISHED = "gpumatrix.unfinished"  # "yes" on what a failed or interrupted build leaves
COMMITTED = "gpumatrix:\n"  # starts a committed layer's comment: after an interrupt, one may be left without a tag
HOST_FAULT = (
    r"(?i)no space left|(could not|failure in name|failure) resol|name or service not known|failed to fetch|"
    r"connection (refused|reset|timed out)|network is unreachable|certificate verif|max retries exceeded|"
    r"(non-zero code:|exit status) 1(37|43)|"
    r"container exited on (killed|terminated)|error running container:"  # Podman then gives exit status 1
)
STEP_FAILED = re.compile("non-zero code|while running runtime: exit status")  # Docker's words, and Podman's
BUILT_LABEL = "gpumatrix.built."  # with a layer's name: the package that it built, and the hash of its settings


def _tags(layers: list[Layer], base_id: str) -> list[str]:
    tags = []
    content = base_id
    for layer in layers:
        content = digest(content, layer.instructions, layer.pins)
        tags.append(f"{LAYERS}:{layer.name}-{content}")
    return tags


def ensure_interpreter(engine: Engine, base: str, base_id: str, offline: bool, log: Log) -> str:
    """Add Python to a base and return the tag. That is the first layer of every recipe on that base."""
    layer = interpreter_layer()
    (tag,) = _tags([layer], base_id)
    with engine.lock(tag.partition(":")[2]):
        if not engine.image(tag):
            _build_layer(engine, layer, base, tag, offline, log)
    return tag


def layer_tags(recipe: Recipe, base_id: str, stack_id: str) -> tuple[list[str], str]:
    """Return the tag of each layer, and that of the whole image."""
    tags = _tags(recipe.layers, base_id)
    return tags, f"{IMAGES}:{stack_id}-{tags[-1].rpartition('-')[2][:12]}"


def missing_layers(engine: Engine, recipe: Recipe, tags: list[str], final: str) -> dict[str, Layer]:
    pairs = [] if engine.image(final) else zip(tags, recipe.layers, strict=True)
    return {tag: layer for tag, layer in pairs if not engine.image(tag)}


def ensure_image(engine: Engine, recipe: Recipe, base: str, base_id: str, stack_id: str, log: Log) -> str:
    """Build the missing layers and return the image's tag. Later layers' wheels download while earlier ones build."""
    tags, final = layer_tags(recipe, base_id, stack_id)
    if engine.image(final):
        log.write(f"==> image {final} is up to date\n")
        log.progress.doing(f"using {final}")
        return final
    missing = missing_layers(engine, recipe, tags, final)
    parents = dict(zip(tags, [base, *tags], strict=False))
    wheels = {
        tag: recipe.wheelhouse.fetch(one.name, one.pins, recipe.index) for tag, one in missing.items() if one.pins
    }
    with ExitStack() as afterwards:  # no layer need wait for the tidying up after another
        for tag, layer in missing.items():
            if layer.pins:
                wheels[tag]()
            with engine.lock(tag.partition(":")[2]):  # two builds of one layer would each store a copy
                if engine.image(tag):
                    continue
                if layer.name == LINKED:
                    layer = recipe.with_prerequisites(layer)
                if layer.pins:
                    _commit_wheels(engine, recipe, layer, parents[tag], tag, log, afterwards)
                elif layer.build:
                    _commit_build(engine, recipe, layer, parents[tag], tag)
                elif layer.name == LINKED and not layer.prerequisites:
                    engine.client.api.tag(parents[tag], LAYERS, tag.partition(":")[2])
                else:
                    _build_layer(engine, layer, parents[tag], tag, recipe.wheelhouse.offline, log)
    engine.client.api.tag(tags[-1], IMAGES, final.partition(":")[2])
    return final


def _commit_wheels(
    engine: Engine, recipe: Recipe, layer: Layer, parent: str, tag: str, log: Log, afterwards: ExitStack
) -> None:
    """Do what the layer's COPY and RUN say, by copying into a container and committing it.

    A builder would first copy everything to a context and hash it twice: 150 s against 70 s for 5.8 GB. An import
    takes 45 s, but its layer has no parent and so shares no base. A bind mount would help only a local engine.
    """
    log.step(f"building the {layer.name} layer")
    folder = afterwards.enter_context(scratch_folder())
    recipe.stage(layer, folder)
    settings = {"command": ["/bin/sh", "-c", COMPILE], "user": "root", "read_only": False}
    settings["environment"] = {}  # a commit would keep them
    container = afterwards.enter_context(engine.container(parent, [], **settings))
    log.progress.detail("copying")
    files = files_under(folder / layer.name)
    if COMPILE not in layer.instructions:
        container.put_archive(PREFIX, pack(files))
    elif python := recipe.host_python():
        with thread_pool() as pool:  # the engine unpacks on one core, which leaves the others for compiling
            compiled = pool.submit(partial(recipe.compile_on_host, layer, folder, python))
            container.put_archive(PREFIX, pack(files))
            compiled.result()
        added = {name: path for name, path in files_under(folder / layer.name).items() if name not in files}
        container.put_archive(PREFIX, pack(added))
    else:
        container.put_archive(PREFIX, pack({name: files.pop(name) for name in list(files) if name.endswith(".py")}))
        container.start()  # while the libraries arrive
        container.put_archive(PREFIX, pack(files))
        if code := container.wait()["StatusCode"]:
            raise engine_error(f"Could not build the {layer.name} layer", f"its container ended with exit code {code}")
    log.progress.detail("storing")
    container.commit(*tag.split(":"), message=COMMITTED + layer.instructions, changes=['CMD ["python"]'])
    afterwards.enter_context(ThreadPoolExecutor(1)).submit(container.remove, v=True)  # frees its disk now


def _commit_build(engine: Engine, recipe: Recipe, layer: Layer, parent: str, tag: str) -> None:
    """Do what the layer's two stages say: build the wheel in one container, and commit its files in another."""
    assert layer.build
    with scratch_folder() as folder:
        wheel = build_in_image(engine, parent, layer.build, recipe.wheelhouse, folder)
        recipe.wheelhouse.log.step(f"building the {layer.name} layer")
        recipe.stage_wheel(wheel, folder / "root")
        changes = ['CMD ["python"]', f"LABEL {BUILT_LABEL}{layer.name}={package_of(wheel)}:{layer.build.settings}"]
        with engine.container(parent, [], command=["python"], user="root", read_only=False, environment={}) as made:
            made.put_archive(PREFIX, pack(files_under(folder / "root")))
            made.commit(*tag.split(":"), message=COMMITTED + layer.instructions, changes=changes)


def built_in(image: Image, kind: str = "") -> dict[str, str]:
    """Return the packages that the image's layers of this kind built, each with the hash of its settings."""
    values = [value for label, value in image.labels.items() if label.startswith(BUILT_LABEL + kind)]
    return {value.partition(":")[0]: value.partition(":")[2] for value in values}


def built_otherwise(image: Image, cell: Cell) -> list[str]:
    """Return the packages that the image has built for other architectures or with other variables than the cell's."""
    wanted = {settings_hash(cell, has_device_code) for has_device_code in (False, True)}
    return sorted(name for name, settings in built_in(image).items() if settings not in wanted)


def _build_layer(engine: Engine, layer: Layer, parent: str, tag: str, offline: bool, log: Log) -> None:
    """Build a layer that holds no wheels, with the engine's builder."""
    log.step(f"building the {layer.name} layer")
    dockerfile = f"FROM {parent}\nLABEL {engine.owned} {UNFINISHED}=yes\n{layer.instructions}LABEL {UNFINISHED}=no\n"
    needs_network = layer.name in ("interpreter", *APT_LAYERS) and not offline
    no_network = "NetworkDisabled" if engine.podman else "none"  # Podman takes a word it does not know for its default
    certificates = {"certificates.pem": layer.certificates.encode()} if layer.certificates else {}
    context: Any = pack({"Dockerfile": dockerfile.encode(), **certificates})
    events = engine.client.api.build(
        fileobj=context,
        custom_context=True,
        tag=tag,
        decode=True,
        rm=True,
        forcerm=True,
        nocache=True,  # the tags are the cache
        network_mode="host" if needs_network else no_network,
        buildargs=proxies() if needs_network else {},  # Docker keeps these out of the history
    )
    output = ""
    error = None
    for event in events:
        text = event.get("stream", "")
        log.write(text)
        output = (output + text)[-4000:]
        if text.startswith(("Step ", "STEP ")):
            log.progress.detail(text.strip()[:60])
        error = error or event.get("error")  # a failed step raises nothing
    if error or not engine.image(tag):
        raise _failure(engine, layer, error or "the engine gave no image", plain(output), offline)


def _failure(engine: Engine, layer: Layer, error: str, output: str, offline: bool) -> GpumatrixError:
    """Return the error for a failed layer. Only a fault of the cell's own is a StackError."""
    engine.client.ping()  # a stopping engine reports an ordinary failed step
    if layer.name == "interpreter" and STEP_FAILED.search(error):
        fix = "Run without --offline." if offline else "Check the network, or use a base that has Python 3."
        return HostError("The base image has no Python, and apt-get could not add it.", fix)
    if "lacking()" in error and STEP_FAILED.search(error) and not re.search(r"(?i)no space left", output):
        return install_failure(layer.prerequisites, output, offline)
    if layer.name != "setup" or not STEP_FAILED.search(error):
        return engine_error(f"Could not build the {layer.name} layer", error)
    step = output[max(output.rfind("\nStep "), output.rfind("\nSTEP "), 0) :].strip().splitlines()
    said = [line for line in step[1:] if line.strip() and not re.match(r" ---> |Removing intermediate", line)]
    cause = " ".join([f"{error.strip()}.", *said[-3:]])
    if re.search(HOST_FAULT, error + "\n".join(step)):
        return HostError(cause, "Run without --offline." if offline else "Check the network, the proxy and the disk.")
    return StackError(cause, "Correct that `setup` line; it runs as root, under sh -e.")
