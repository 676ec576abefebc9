"""`push` publishes the images that passed, labelled with their stack and their evidence."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.commands.options import Options, load_flags
from harness.commands.report import render_report
from harness.commands.settings import run_flags
from harness.envs.docker.engine import OWNER_LABEL, Engine, engine_errors
from harness.envs.docker.hosts import connect_hosts
from harness.envs.docker.registry import Contents, Registry
from harness.finetune.passes import fits
from harness.matrix.load import load
from harness.matrix.schema import Flags
from harness.model.errors import HostError, InputError
from harness.model.progress import Log, Progress
from harness.model.result import PASSING, Pushed, Result
from harness.results.current import current
from harness.results.masking import public_reference
from harness.results.store import Stored, load_all
from harness.vendors import AXES, VENDOR_OF, stack_of

EVIDENCE = {"id", "status", "time", "host", "device_name", "driver", "profile", "workload", "loaded", "workaround"}


def push(options: Options, *, progress: Progress | None = None) -> list[Pushed]:
    """Push the images of the output folder's results to `options.registry`, and add pull commands to the report."""
    progress = progress or Progress()
    flags = load_flags(options)
    repository = run_flags(options).registry
    if not repository or options.offline:
        raise InputError("push needs a registry, and the network.", "Give --registry HOST/NAME, without --offline.")
    images = _images(options.output_folder, flags, progress)
    if options.hosts:
        hosts = connect_hosts(load(flags), options.offline, progress, with_cards=False)
        engines = [host.runner.engine for host in hosts if host.runner]
    else:
        engines = [Engine()]
    chosen = {}
    refused: list[str] = []
    # A recipe has one tag, which goes to a verified image if there is one, and then to the newest.
    for items in sorted(images, key=lambda items: (_is_verified([one.result for one in items]), items[-1].result.time)):
        newest = items[-1].result
        with engine_errors("Could not look for the image"):
            engine = next((engine for engine in engines if _has_ours(engine, str(newest.image_id))), None)
        if not engine:
            progress.say(f"The image of {newest.id} is not on {'any host' if options.hosts else 'this engine'}.")
        elif options.unverified or _is_verified([item.result for item in items]):
            chosen[newest.registry_tag] = engine, items
        else:
            where = " only on the CPU" if newest.status in PASSING else ""
            refused.append(f"{newest.id} is {newest.status}{where}")
    fix = "Verify it with `gpumatrix run` on its device. --unverified pushes it, labelled so."
    if not chosen and refused:
        raise HostError(f"No image is verified: {'; '.join(refused[:3])}.", fix)
    if not chosen:
        cause = f"No result in {options.output_folder} fits and has its image at hand."
        raise HostError(cause, "Run `gpumatrix run --runner docker` first.")
    for why in refused:
        progress.say(f"Not pushed: {why}. {fix}")
    try:
        return [_push(Registry(engine, repository, False), items, progress) for engine, items in chosen.values()]
    finally:
        render_report(options.output_folder, progress=progress)


def _verifies(result: Result) -> bool:
    """Tell whether the result is a pass on the kind of device that its stack is for."""
    meant_for = VENDOR_OF[stack_of(result.declared).toolkit].name
    return result.status in PASSING and result.vendor == meant_for


def _is_verified(results: Sequence[Result]) -> bool:
    """Tell whether an image has such a pass, of a cell that does not also stand as failed on that host."""
    failed = {(result.id, result.host) for result in results if result.status == "fail"}
    return any(_verifies(result) and (result.id, result.host) not in failed for result in results)


def _labels(results: Sequence[Result]) -> Mapping[str, str]:
    newest = results[-1]
    is_verified = _is_verified(results)
    stack = ", ".join(f"{name} {version}" for name, version in newest.declared.items())
    evidence = [result.model_dump(mode="json", include=EVIDENCE) for result in results[-50:]]
    passed = sorted({result.device_name or result.device for result in results if _verifies(result)})
    labels = {
        "org.opencontainers.image.title": f"gpumatrix: {stack}",
        "org.opencontainers.image.description": f"Passed on {', '.join(passed)}" if is_verified else "Not verified",
        "org.opencontainers.image.version": str(newest.registry_tag),
        "org.opencontainers.image.base.digest": newest.base_digest or "",
        "gpumatrix.verified": json.dumps(is_verified),
        "gpumatrix.evidence": json.dumps(evidence),
    }
    return labels | {f"gpumatrix.stack.{name}": newest.declared[name] for name in AXES if name in newest.declared}


def _images(folder: Path, flags: Flags, progress: Progress) -> list[list[Stored]]:
    """Return each image's current results, oldest first, if any of them fits the flags."""
    # Stacks that take their toolkit from one base share an image, and a pass of one says nothing of another.
    images: dict[tuple[str, str | None], list[Stored]] = {}
    for item in current(load_all(folder, progress)):
        if re.fullmatch(r"\w[\w.-]{0,127}", item.result.registry_tag or "", re.ASCII) and item.result.image_id:
            images.setdefault((item.result.image_id, item.result.registry_tag), []).append(item)
    return [items for items in images.values() if any(fits(item.result, flags) for item in items)]


def _has_ours(engine: Engine, image_id: str) -> bool:
    """Tell whether the engine has that image, and gpumatrix built it. A result may come from anyone."""
    image = engine.image(image_id) if re.fullmatch(r"sha256:[0-9a-f]{64}", image_id) else None
    return bool(image and OWNER_LABEL in image.labels)


def _push(registry: Registry, items: Sequence[Stored], progress: Progress) -> Pushed:
    results = [item.result for item in items]
    newest = results[-1]
    progress.starting(str(newest.registry_tag))
    contents = Contents.model_validate(newest.model_dump() | {"recipe": newest.registry_tag})
    reference = registry.push(str(newest.image_id), contents, _labels(results), Log(progress))
    for item in items:
        item.note_pushed(public_reference(reference))
    cells = list(dict.fromkeys(result.id for result in results))
    tag = f"{registry.repository}:{newest.registry_tag}"
    return Pushed(pull=reference, tag=tag, verified=_is_verified(results), cells=cells)
