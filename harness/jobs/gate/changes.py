"""What has changed since a cell passed: its device, driver, image or settings."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.builds.local_wheels import changed_wheels
from harness.domain.cell import PLUS, Cell, Device, Settings, Stack
from harness.domain.errors import HostError
from harness.domain.host import Card
from harness.domain.options import Options
from harness.domain.progress import Progress
from harness.domain.result import Result
from harness.domain.workload import WORKLOAD, checked_version
from harness.jobs.plan import make_plan
from harness.jobs.running.record import changed_settings, has_other_checks
from harness.jobs.running.reproduce import options_of
from harness.results.privacy import is_masked, unmasked_value
from harness.runners.choice import Runners
from harness.runners.runner import Environment, Runner
from harness.vendors import VENDORS


@dataclass(frozen=True)
class Examined:
    result: Result
    cell: Cell
    cards: Sequence[Card]
    environment: Environment | None
    changes: list[str]
    is_in_the_matrix: bool

    @property
    def summary(self) -> str:
        return f"{self.result.id} passed on {self.result.time:%Y-%m-%d}, but {'; and '.join(self.changes)}."


def examine(result: Result, options: Options, precision: str | None, host: list[Card], runners: Runners) -> Examined:
    cards = _same_cards(result, host)
    changes = [*_of_the_hardware(result, cards, host), *_of_the_precision(result, precision)]
    if checked_version(result.workload) != checked_version(WORKLOAD):
        changes.append("this release of gpumatrix has other checks")
    try:
        runner = runners.named(result.runner or "")
        found = runner.find(result.image_id or "", result.image)
        changes += [] if isinstance(found, str) else _of_the_processor(result, runner, found)
    except HostError as error:
        found = f"its runner cannot be used ({error.cause.rstrip('.')})"
    changes += [found] if isinstance(found, str) else []

    then = options_of(result.reproduce)
    file, written = options.file or then.file, None
    if file and not options.file and not Path(file).is_file():
        changes.append(f"its matrix {file} is not here to show that nothing has changed, so name it with -f")
    else:
        now = replace(then, file=file, only=(), base_image=options.base_image or then.base_image)
        written = _as_written(result, now, (*then.only, result.id))
        changes += (
            _of_the_settings(result, written)
            if written
            else ["the matrix or flags that made it now give other cells"] * (not changes)
        )
    environment = None if isinstance(found, str) else found
    return Examined(result, _cell_of(result, written), cards, environment, changes, bool(written))


def _as_written(result: Result, options: Options, ids: Sequence[str]) -> Cell | None:
    """Where the matrix names no torch, a pass holds although another release would be chosen today."""
    for cpu_torch in (None, lambda _: result.declared.get("torch")):
        cells = make_plan(options, Progress(), to_run=True, cpu_torch=cpu_torch).cells
        written = next((cell for cell in cells if cell.id in ids), None)
        if written or result.vendor != "cpu":
            break
    return written


def _same_cards(result: Result, host: list[Card]) -> list[Card]:
    if result.vendor == "cpu":
        return [Card("cpu", "cpu")] * result.count
    return [card for card in host if card.fingerprint in result.cards]


def _of_the_processor(result: Result, runner: Runner, environment: Environment) -> Iterator[str]:
    then = (result.device_name or "").split(PLUS)[0]
    if result.vendor == "cpu" and then and (now := runner.processor(environment)) and now != then:
        yield f"the device has changed from {then} to {now}"


def _of_the_hardware(result: Result, cards: list[Card], host: list[Card]) -> Iterator[str]:
    if len(cards) != result.count:
        here = ", ".join(card.fingerprint for card in host if card.vendor != "cpu") or "no GPU"
        yield f"the device has changed: it ran on {', '.join(result.cards) or result.device}, and this host has {here}"
    elif cards[0].driver != result.driver:
        yield f"the driver has changed from {result.driver or 'none'} to {cards[0].driver or 'none'}"


def _of_the_precision(result: Result, precision: str | None) -> Iterator[str]:
    outcomes = result.outcomes(f"training[{precision}]")
    is_broken = any(check.outcome == "failed" and check.feature == precision for check in result.checks)
    if precision and (is_broken or outcomes != {"passed"}):
        yield f"{precision} {'is broken' if is_broken else 'was not checked'} there, so choose another --precision"


def _of_the_settings(result: Result, written: Cell) -> Iterator[str]:
    names = [name for name in changed_settings(result, written) if name != "timeout"]
    yield from (f"its `{name}` has changed in the matrix" for name in names)
    if "checks" not in names and has_other_checks(result, written):
        yield "a file of its `checks` has been edited, or a module that one imports"
    yield from (f"the wheel {name} is new or has been rebuilt" for name in changed_wheels(result, written)[:3])


def _cell_of(result: Result, written: Cell | None) -> Cell:
    """As it passed. The values that a result masks come from the matrix, else from this environment."""
    values = {name: unmasked_value(value) for name, value in result.settings.env.items()}
    env = {name: value for name, value in values.items() if not is_masked(value)}
    env |= {name: os.environ[name] for name in result.settings.env if name not in env and name in os.environ}
    settings = Settings(
        env=env | dict(written.settings.env if written else {}),
        dtype=result.settings.dtype,
        compile=result.settings.compile,
    )
    vendor = next(name for name in VENDORS if name == result.vendor)
    stack = written.stack if written else Stack(result.declared.get("python", ""), result.declared.get("torch", ""))
    return Cell(Device(result.device, vendor, result.count), stack, settings, workaround=result.workaround)
