"""`plan`: list the cells, with predictions."""

import re
from pathlib import Path

from harness.advice.next_step import Asked, next_step
from harness.advice.prediction import CellPrediction
from harness.commands.options import Options, load_flags
from harness.commands.settings import run_flags
from harness.envs.runners import AUTO, candidates, default_runner, unfit_for_default_image
from harness.matrix.expand import TorchChooser
from harness.matrix.load import Document, LoadedMatrix
from harness.matrix.lock import lock_path, missing_from_lock
from harness.matrix.schema import Flags, Matrix, PlannedCell, named_toolkits
from harness.model.card import Card, this_system
from harness.model.cell import Cell, System
from harness.model.errors import HostError, InputError
from harness.model.progress import Progress
from harness.running.plan import Plan, expand, plan_cells
from harness.vendors import AXES, VENDOR_OF, VENDORS, varied_in
from harness.vendors.torch_builds import OLDEST_CHECKED, is_too_old

OPEN_TORCH = "No torch is named, so `run` takes the newest whose CPU build this host can fetch, which may be another."
TOO_OLD = f"The checks need torch {OLDEST_CHECKED} or later, so `run` refuses this cell."
# The files that are read for the stack they install. Any other is a matrix.
STACK_FILE = re.compile(r"(?i)(?!.*\.(ya?ml|json)$)(.*(docker|container)file.*|.*\.(txt|in|pip)|pyproject\.toml)")


def plan(options: Options, *, progress: Progress | None = None) -> list[PlannedCell]:
    """List the cells. This needs no engine, network or GPU.

    `file` may also be a requirements file, a pyproject.toml or a Dockerfile: the cells are then of the stack that it
    installs.
    """
    if options.file and STACK_FILE.fullmatch(Path(options.file).name):
        return _plan_stack_file(Path(options.file), options, progress or Progress())
    planned = make_plan(options, progress or Progress())
    if options.locked:
        _require_lock_for_this_machine(planned, options.runner, options.force)
    asked = Asked(_run_flags(options, planned.flags), has_matrix=bool(planned.file))
    return [_under_runner(options.runner, cell, planned.predict(cell), asked) for cell in planned.cells]


def _under_runner(runner: str, cell: Cell, prediction: CellPrediction, asked: Asked) -> PlannedCell:
    """Return the planned cell, ruled out if the runner that was named cannot hold a stack that would work."""
    is_contained = all(entry.is_contained for entry in candidates(runner).values())
    may_work = prediction.prediction != "incompatible"
    error = _why_not_in_a_container(cell, prediction.config.system) if is_contained and may_work else None
    if not error:
        return _planned_cell(cell, prediction, asked)
    flags = [*(flag for flag in asked.flags if flag[0] != "--runner"), ("--runner", default_runner(has_images=False))]
    why = [f"{error.cause} {error.fix}"]
    planned = _planned_cell(cell, prediction, asked._replace(flags=flags))
    reasons = [*why, prediction.fix] if prediction.matrix else why  # the fix introduces that matrix
    return planned.model_copy(update={"prediction": "incompatible", "reasons": reasons, "causes": why})


def _why_not_in_a_container(cell: Cell, system: System) -> HostError | None:
    vendor = VENDORS[cell.device.vendor]
    if system == "windows" and vendor.cards.wsl_needs_venv:
        return HostError(f"Under Windows, no container gets {vendor.label}'s cards.", "Use --runner venv.")
    return unfit_for_default_image(cell)


def _plan_stack_file(file: Path, options: Options, progress: Progress) -> list[PlannedCell]:
    from harness.matrix.question import read_question  # slow to import

    flags = load_flags(options)
    run_flags(options)
    if flags.locked:
        raise InputError(f"--locked: {file} is not a matrix, so it has no lock.", "Leave out --locked.")
    named = flags.named_axes()
    question = read_question(file, flags.os or this_system(), named.get("python", ()))
    read = [f"Read {file}:", *question.read]
    keys = dict(question.keys)
    if named_toolkits(flags) and "torch" in keys:  # the flag replaces the file's build
        keys["torch"] = [torch.partition("+")[0] for torch in keys["torch"]]
    if named.keys() - {"python"}:
        read.append("The flags replace those versions.")
    try:
        matrix = Matrix.model_validate(keys)
    except ValueError:
        cause = f"{file} names a torch or an image that cannot be planned. {' '.join(question.read)}"
        raise InputError(cause, "Name a release with --torch in place of the file.") from None
    planned = expand(LoadedMatrix(matrix, flags, Document(str(file)), None), progress, None)
    kept = [flag for flag in _run_flags(options, flags) if flag[0] in ("--os", "--runner", "--vary")]
    image = None if "torch" in named else question.own_image
    asked = Asked(kept, names_stacks=True, image=image)
    predictions = [(cell, planned.predict(cell)) for cell in planned.cells]
    if question.doubt and "torch" not in named:
        predictions = [(cell, prediction.for_unlisted_build(question.doubt)) for cell, prediction in predictions]
    return [_planned_cell(cell, prediction, asked, read) for cell, prediction in predictions]


def make_plan(
    options: Options,
    progress: Progress,
    to_run: bool = False,
    cards: list[Card] | None = None,
    cpu_torch: TorchChooser | None = None,
) -> Plan:
    """Validate all the flags, and return their plan."""
    flags = load_flags(options)
    runner = run_flags(options).runner
    return plan_cells(
        flags, progress, runner=runner, force=options.force, to_run=to_run, cards=cards, cpu_torch=cpu_torch
    )


def _require_lock_for_this_machine(planned: Plan, runner: str, force: bool) -> None:
    """Do for `plan` what a build leaves to its runner."""
    contained = {entry.is_contained for entry in candidates(runner).values()}
    for cell in planned.built_cells:
        if not planned.may_build(cell, force):
            continue
        if lack := missing_from_lock(cell, planned.flags.os, in_image=True in contained, on_host=False in contained):
            cause = f"{lock_path(planned.file)} is stale here: for {cell.id} it has no {lack}."
            raise InputError(cause, "Run `gpumatrix lock` on such a machine, with the runner that it will use.")


def _run_flags(options: Options, flags: Flags) -> list[tuple[str, str]]:
    """Return the flags that make `run` choose the same cells."""
    has_no_engine = options.runner == AUTO and (flags.os or this_system()) == "windows"
    given = {
        "-f": [flags.file],
        "--device": [device.name for device in flags.device],
        **{f"--{name}": getattr(flags, name) for name in AXES},
        "--vary": [f"{name}={version}" for name, versions in flags.vary.items() for version in versions],
        "--driver": flags.driver,
        "--base-image": [flags.base_image],
        "--project": [flags.project],
        "--only": flags.only,
        "--shard": [options.shard],
        "--os": [flags.os],
        "--runner": ["venv" if has_no_engine else options.runner != AUTO and options.runner],
    }
    named = [(flag, str(value)) for flag, values in given.items() for value in values if value]
    return [*named, ("--locked", "")] if flags.locked else named


def _planned_cell(cell: Cell, prediction: CellPrediction, asked: Asked, read: list[str] | None = None) -> PlannedCell:
    reasons = prediction.reasons
    causes = prediction.causes
    vendor = VENDOR_OF[cell.stack.toolkit]
    notes = []
    if cell.unmade:
        untested = f"{cell.unmade.cause} So this cell will be untested. {cell.unmade.fix}"
        reasons = [untested, *reasons]
        causes = [untested, *causes]
    elif cell.torch_is_default:
        notes.append(OPEN_TORCH)
    if is_too_old(cell.stack.torch):
        notes.append(TOO_OLD)
    if vendor.torch_from_base and not cell.settings.base and not prediction.config.is_installed:
        notes.append(f"The cell needs a `base`: name the {vendor.label} image for this card there, or in --base-image.")
    return PlannedCell(
        id=cell.id,
        device=cell.device.name,
        count=cell.device.count,
        nodes=cell.device.nodes,
        driver=cell.device.driver,
        mode=cell.mode,
        prediction=prediction.prediction,
        reasons=[*reasons[:-1], *notes, reasons[-1]] if prediction.fix else [*reasons, *notes],
        causes=[*causes, *notes],
        suggested_matrix=prediction.matrix,
        read=read or [],
        vary=varied_in(cell.stack.versions),
        **next_step(cell, prediction, asked)._asdict(),
        **{name: version for name, version in cell.stack.versions.items() if name in AXES},
    )
