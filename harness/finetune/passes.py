"""Find this host's stored results that fit the flags, and review what has changed since one of them passed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from harness.envs.local_wheels import changed_wheels
from harness.envs.runner import Environment
from harness.envs.runners import APPTAINER, Runners, runner_choices
from harness.matrix.axes import AUTO, joined
from harness.matrix.expand import TorchChooser
from harness.matrix.labels import labelled_toolkits
from harness.matrix.load import parse_flags
from harness.matrix.matching import has_version
from harness.matrix.schema import Flags
from harness.model.card import Card
from harness.model.cell import FROM_BASE, NO_TORCH, PLUS, Cell, Device, Settings, Stack
from harness.model.errors import HostError, InputError
from harness.model.progress import Progress
from harness.model.result import Result, RunRequest
from harness.model.versions import covers
from harness.results.current import current
from harness.results.masking import host_id, is_masked, unmasked, unmasked_value
from harness.results.store import UNREAD, Stored, may_be_a_failure
from harness.running.plan import Plan, plan_cells
from harness.running.record import changed_settings, flags_of, has_other_checks, has_other_project
from harness.vendors import AXES
from harness.vendors.card_names import architecture_of, canonical_name, names_card
from harness.workload.manifest import WORKLOAD, checked_version


def fitting_results(stored: Sequence[Stored], flags: Flags, runner: str, work: str) -> list[Result]:
    """Return the current results of this host that fit the flags, the best for this work first."""
    host = host_id()
    gpu_only = wants_a_gpu(flags)
    own = [item for item in stored if item.result.host == host or item.result.stage == UNREAD]
    fitting = [
        result
        for result in (item.result for item in current(own, apart=("driver", "runner")))
        if fits(result, flags)
        and (
            runner in ("auto", result.runner)
            or (runner, result.runner) == (APPTAINER, "sif")
            or may_be_a_failure(result)
        )
        and not (gpu_only and result.vendor == "cpu")
        and (work == "exec" or result.declared.get("torch") != NO_TORCH)
    ]
    return sorted(fitting, key=lambda result: _rank(result, "generate" if work == "generate" else "train"))


def _rank(result: Result, benchmark: str) -> tuple[object, ...]:
    """Put GPUs first, then the standard profile, since the two profiles' speeds do not compare, then the fastest."""
    speed = max((found.speed for found in result.benchmarks if found.name == benchmark), default=0)
    return result.vendor == "cpu", result.profile != "standard", -speed, result.id


def wants_a_gpu(flags: Flags) -> bool:
    if flags.device:
        return all(entry.name.lower() != "cpu" for entry in flags.device)
    by_label = set(labelled_toolkits([flags])) - {"cpu"}
    return bool(flags.driver or by_label) or any(axis.toolkit and getattr(flags, axis.name) for axis in AXES.values())


def fits(result: Result, flags: Flags) -> bool:
    """Tell whether a result has the id, versions, driver and device that the flags name."""
    if flags.only and not any(fnmatchcase(result.id, pattern.lower()) for pattern in flags.only):
        return False
    for name, wanted in flags.named_axes().items():
        loaded = result.declared | {name: result.loaded.get(name, "")}
        if not any(has_version(own, name, version) for version in wanted for own in (result.declared, loaded)):
            return False
    if flags.driver and not any(covers(driver, result.driver or "") for driver in flags.driver):
        return False
    return not flags.device or any(_is_device(entry.name, result) for entry in flags.device)


def _is_device(name: str, result: Result) -> bool:
    if name.lower() == AUTO:
        return result.vendor != "cpu"
    if PLUS in name:
        return joined(name.split(PLUS)) in (result.device, joined([result.device] * result.count))
    return names_card(canonical_name(name), result.device, architecture_of(result.device))


@dataclass(frozen=True)
class Review:
    """A stored pass as it stands today."""

    result: Result
    cell: Cell
    cards: Sequence[Card]
    environment: Environment | None
    changes: list[str]  # any of them voids the pass
    request: RunRequest | None  # the run that would repeat it. None: its matrix no longer gives this cell

    @property
    def summary(self) -> str:
        return f"{self.result.id} passed on {self.result.time:%Y-%m-%d}, but {'; and '.join(self.changes)}."


def review(
    result: Result, today: RunRequest, precision: str | None, cards_here: list[Card], runners: Runners
) -> Review:
    """List what has changed since the pass: its device, driver, checks, environment or settings."""
    cards = _same_cards(result, cards_here)
    changes = [*_hardware_changes(result, cards, cards_here), *_precision_problems(result, precision)]
    if checked_version(result.workload) != checked_version(WORKLOAD):
        changes.append("this release of gpumatrix has other checks")
    environment, environment_changes = _find_environment(result, runners)
    changes += environment_changes
    request = repeat_request(result.request, today) if result.request else _guess_request(result, today)
    written = None
    if request.file and not today.file and not Path(request.file).is_file():
        changes.append(f"its matrix {request.file} is not here to show that nothing has changed, so name it with -f")
    elif written := _as_written(result, request):
        changes += _setting_changes(result, written)
    elif not result.request:
        changes.append("it does not record which matrix made it, so name that with -f")
    elif not changes:
        changes.append("the matrix or flags that made it now give other cells")
    if not result.request and not changes:  # the matrix that was found may not be the one that made it
        changes.append("it does not record which matrix made it")
    return Review(result, _cell_of(result, written), cards, environment, changes, request if written else None)


def repeat_request(stored: RunRequest, today: RunRequest) -> RunRequest:
    """Return the request that repeats a stored one on this host. Places that today's flags name take precedence."""
    places = {}
    for name in ("file", "base_image", "registry"):
        then = unmasked(getattr(stored, name) or "")
        if name != "file" and is_masked(then):  # the cache that knew it has been emptied, or is another host's
            then = ""
        places[name] = getattr(today, name) or then or None
    project = {"project": stored.project and unmasked_value(stored.project)}
    targets = {"targets": [unmasked_value(target) for target in stored.targets]}
    here = {"offline": today.offline, "soak": None, "soak_seconds": 0, "hosts": False, "slurm": False}
    return stored.model_copy(update=places | project | targets | here)


def _guess_request(result: Result, today: RunRequest) -> RunRequest:
    """Return a request for a result that records none: today's matrix if that has the cell, else its own versions."""
    known = {"runner": result.runner, "profile": result.profile, "try_fixes": result.passed_by_remedy}
    own = repeat_request(
        RunRequest.model_validate({"only": [result.id], **{k: v for k, v in known.items() if v}}), today
    )
    axes = {name: [version] for name, version in result.declared.items() if version != FROM_BASE}
    by_flags = own.model_copy(update={"device": [result.device], "axes": axes})
    with suppress(InputError):  # the versions may be ones that flags do not take
        if not _as_written(result, own) and _as_written(result, by_flags):
            return by_flags
    return own


def plan_for(request: RunRequest, progress: Progress, cpu_torch: TorchChooser | None, locked: bool = False) -> Plan:
    flags = parse_flags(Flags, flags_of(request) | {"locked": locked})
    runner = request.runner if request.runner in runner_choices() else "auto"  # a later release may have stored another
    return plan_cells(flags, progress, runner=runner, force=request.force, to_run=True, cpu_torch=cpu_torch)


def _as_written(result: Result, request: RunRequest) -> Cell | None:
    """Return the result's cell as the matrix gives it today.

    Where the matrix names no torch, a CPU's pass holds although another release would be chosen now.
    """
    choosers: list[TorchChooser | None] = [None]
    if result.vendor == "cpu":
        choosers.append(lambda _: result.declared.get("torch"))
    for cpu_torch in choosers:
        with suppress(InputError) if request.targets else nullcontext():  # the target is gone, as its runner will say
            for cell in plan_for(request.model_copy(update={"only": []}), Progress(), cpu_torch).cells:
                if cell.id in (*request.only, result.id):
                    return cell
    return None


def _same_cards(result: Result, cards_here: list[Card]) -> list[Card]:
    if result.vendor == "cpu":
        return [Card("cpu", "cpu")] * result.count
    return [card for card in cards_here if card.fingerprint in result.cards]


def _find_environment(result: Result, runners: Runners) -> tuple[Environment | None, list[str]]:
    """Return the environment that the result ran in, and what has changed about it or its processor."""
    try:
        runner = runners.named(result.runner or "")
        found = runner.find(result.image_id or "", result.image and unmasked(result.image))
        if isinstance(found, str):
            return None, [found]
        then = (result.device_name or "").split(PLUS)[0]
        if result.vendor == "cpu" and then and (now := runner.cpu_model(found)) and now != then:
            return found, [f"the device has changed from {then} to {now}"]
    except HostError as error:
        return None, [f"its runner cannot be used ({error.cause.rstrip('.')})"]
    return found, []


def _hardware_changes(result: Result, cards: list[Card], cards_here: list[Card]) -> Iterator[str]:
    if len(cards) != result.count:
        here = ", ".join(card.fingerprint for card in cards_here if card.vendor != "cpu") or "no GPU"
        yield f"the device has changed: it ran on {', '.join(result.cards) or result.device}, and this host has {here}"
    elif cards[0].driver != result.driver:
        yield f"the driver has changed from {result.driver or 'none'} to {cards[0].driver or 'none'}"


def _precision_problems(result: Result, precision: str | None) -> Iterator[str]:
    is_broken = any(check.outcome == "failed" and check.feature == precision for check in result.checks)
    if precision and (is_broken or result.outcomes(f"training[{precision}]") != {"passed"}):
        yield f"{precision} {'is broken' if is_broken else 'was not checked'} there, so choose another --precision"


def _setting_changes(result: Result, written: Cell) -> Iterator[str]:
    names = [name for name in changed_settings(result, written) if name != "timeout"]
    for name in names:
        yield f"its `{name}` has changed in the matrix"
    if "checks" not in names and has_other_checks(result, written):
        yield "a file that its `checks` use has been edited"
    if "project" not in names and has_other_project(result, written):
        yield "a file of its `project` has been edited"
    for name in changed_wheels(result, written)[:3]:
        yield f"the wheel {name} is new or has been rebuilt"


def _cell_of(result: Result, written: Cell | None) -> Cell:
    """Return the cell as it passed. The values that the result masks come from the matrix, else from the shell."""
    values = {name: unmasked_value(value) for name, value in result.settings.env.items()}
    env = {name: value for name, value in values.items() if not is_masked(value)}
    env |= {name: os.environ[name] for name in result.settings.env if name not in env and name in os.environ}
    if written:
        env |= written.settings.env
    settings = Settings(env=env, dtype=result.settings.dtype, compile=result.settings.compile)
    stack = written.stack if written else Stack(result.declared.get("python", ""), result.declared.get("torch", ""))
    return Cell(Device(result.device, result.vendor, result.count), stack, settings, workaround=result.workaround)
