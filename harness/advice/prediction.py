"""What can be said of a cell before anything is downloaded."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from harness.advice.nearest import Suggestion, flow, matrix_for, nearest
from harness.matrix.values import in_words
from harness.model.card import Card
from harness.model.cell import ANY_DEVICE, FROM_BASE, NO_TORCH, Cell, Device, Stack, System
from harness.model.result import Check, Finding, Prediction
from harness.model.versions import covers, is_below
from harness.vendors import VENDOR_OF, VENDORS, system_for
from harness.vendors.card_names import card_catalog, models_of, named_architecture
from harness.vendors.cards import cards_for
from harness.vendors.catalog import Source
from harness.vendors.rules import Chip, Config, Reason, Severity, reasons_for, rules_of, unknown

CODE_CHECK = "architectures"
BASE_TORCH = "No torch is named, so if the base image has one, the cell uses that. Only a build can tell."
PREDICTIONS: dict[Severity, Prediction] = {
    Severity.FINE: "compatible",
    Severity.WORKAROUND: "workaround",
    Severity.UNKNOWN: "unknown",
    Severity.DOUBTFUL: "unknown",
    Severity.RULED_OUT: "incompatible",
}


class Limit(NamedTuple):
    """What rules a cell out."""

    ruled_out_by: Literal["card", "driver", "os", "stack"]
    needs_driver: str | None = None  # the least that would do


@dataclass(frozen=True)
class CellPrediction:
    """A cell's prediction, with its grounds and what to do about it."""

    device: Device
    config: Config
    grounds: tuple[Reason, ...]  # the most severe first

    @property
    def severity(self) -> Severity:
        return self.grounds[0].severity

    @property
    def prediction(self) -> Prediction:
        return PREDICTIONS[self.severity]

    @property
    def is_bad(self) -> bool:
        """Tell whether some fact speaks against the cell as it stands."""
        return self.severity >= Severity.DOUBTFUL or any(reason.needs for reason in self.grounds)

    @property
    def limit(self) -> Limit:
        """Return what rules the cell out, by asking the rules again with one thing less each time.

        So the driver is blamed only if another would do, and the card only if no driver or system would.
        """
        config = self.config
        free = replace(config, driver=None)
        if not _is_ruled_out(free):
            floor = rules_of(config.stack.toolkit).lowest_driver(config)
            is_too_old = floor and is_below(config.driver or "", floor)
            added = set(reasons_for(replace(config, driver=floor))) - set(reasons_for(free))
            would_do = is_too_old and all(reason.severity < Severity.DOUBTFUL for reason in added)
            return Limit("driver", floor if would_do else None)
        anywhere = [replace(free, system=system) for system in get_args(System)]
        if not all(map(_is_ruled_out, anywhere)):
            return Limit("os")
        vendor = VENDOR_OF[config.stack.toolkit].name
        on_any_card = [replace(one, vendor=vendor, chips=()) for one in anywhere]
        return Limit("stack" if all(map(_is_ruled_out, on_any_card)) else "card")

    @cached_property
    def suggestion(self) -> Suggestion | None:
        """Return the nearest stack that should work, if this one may not."""
        is_open = self.severity == Severity.UNKNOWN and self.config.is_official
        if self.config.stack.torch == NO_TORCH or not (self.is_bad or is_open):
            return None
        found = nearest(self.config)
        return found if found and (self.is_bad or found.should_work) else None

    @property
    def matrix(self) -> str | None:
        """Return the suggestion as the text of a matrix."""
        if not self.suggestion or self.device.name == ANY_DEVICE:
            return None
        stack = self.suggestion.stack
        floor = rules_of(stack.toolkit).lowest_driver(replace(self.config, stack=stack))
        is_too_old = floor and self.device.driver and is_below(self.device.driver, floor)  # the fix says to update it
        return matrix_for(replace(self.device, driver=None) if is_too_old else self.device, self.suggestion)

    @property
    def fix(self) -> str:
        """Return what to change, or nothing if nothing speaks against the cell."""
        fixes = [reason.fix for reason in self.grounds if reason.fix]
        if suggestion := self.suggestion:
            verb = "should" if suggestion.should_work else "may"
            fixes.append(f"The nearest stack that {verb} work is {suggestion}.{suggestion.caveats(self.config)}")
        elif self.is_bad and not fixes:
            is_ruled_out = self.severity == Severity.RULED_OUT
            otherwise = "try anyway with --force" if is_ruled_out else "see what `gpumatrix run` finds"
            general = f"The catalog knows no stack that would surely work. Use the CPU, or {otherwise}."
            fixes.append(rules_of(VENDORS[self.device.vendor].toolkit).matrix_fix or general)
        return " ".join(dict.fromkeys(fixes))

    @cached_property
    def reasons(self) -> list[str]:
        """Return the grounds to show, then the fix. Once something speaks against a cell, what is fine is left out."""
        floor = self.severity if self.severity >= Severity.DOUBTFUL else Severity.FINE
        shown = [str(reason) for reason in self.grounds if reason.severity >= floor or reason.about_the_card]
        return [*shown, fix] if (fix := self.fix) else shown

    @property
    def causes(self) -> list[str]:
        """Return only the grounds that keep the cell from being `compatible`, each with its own fix."""
        deciding = [one for one in self.grounds if one.needs or one.severity == self.severity != Severity.FINE]
        return [f"{reason} {reason.fix}".strip() for reason in deciding]

    def for_unlisted_build(self, why: str) -> "CellPrediction":
        """Return the prediction if torch is not the catalog's build. Its toolkit and the card still count."""
        if VENDORS[self.device.vendor].toolkit not in ("cpu", self.config.stack.toolkit):
            return self
        config = replace(self.config, stack=replace(self.config.stack, torch=FROM_BASE))
        return CellPrediction(self.device, config, (unknown(why), *(one for one in self.grounds if one.about_the_card)))

    @property
    def finding(self) -> Finding:
        causes = [reason for reason in self.grounds if reason.severity == self.severity or reason.needs]
        return Finding(cause=" ".join(map(str, causes)), fix=self.fix, matrix=self.matrix)

    def check_code(self, code: Sequence[str] | None) -> tuple[Check, Finding | None] | None:
        """Hold an installed torch's own list of architectures against the cards, or return None if none applies.

        This is for `build`, which has no card to try. There is a finding only if the check fails.
        """
        stack = self.config.stack
        if not self.config.chips or stack.torch == NO_TORCH or not VENDOR_OF[stack.toolkit].toolkit_in_wheels:
            return None
        check = _code_check(self.config, code)
        if check.outcome != "failed":
            return check, None
        if workaround := rules_of(stack.toolkit).workaround_for_code(self.config, code or ()):
            fix = f"Add `workaround: {flow(workaround.settings)}`."
        else:
            fix = self.fix or "Use a build with code for it; `gpumatrix plan --device CARD` names one."
        return check, Finding(cause=f"{CODE_CHECK}: {check.message}", fix=fix, matrix=self.matrix)


def _is_ruled_out(config: Config) -> bool:
    return any(reason.severity == Severity.RULED_OUT for reason in reasons_for(config))


def _code_check(config: Config, code: Sequence[str] | None) -> Check:
    def skipped(why: str) -> Check:
        return Check(name=CODE_CHECK, outcome="skipped", message=why)

    if code is None:
        return skipped("this build does not list its architectures")
    if not all(chip.architecture for chip in config.chips):
        return skipped("the card's architecture is not known; give it under `cards`")
    rules = rules_of(config.stack.toolkit)
    lacking = [chip for chip in config.chips if not rules.has_code(config, str(chip.architecture), code)]
    if not lacking:
        return Check(name=CODE_CHECK, outcome="passed")
    wanted = rules.wanted_code(config, str(lacking[0].architecture))
    message = f"the installed torch has no code that runs on {wanted}: it has {' '.join(code) or 'none'}"
    if all(chip.is_doubted for chip in lacking):
        return skipped(f"{message}, but the card's architecture is not certain; give it under `cards`")
    if all(rules.has_portable_code(str(chip.architecture), code) for chip in lacking):
        return skipped(f"{message}; only a run can tell if its PTX or generic code will do")
    return Check(name=CODE_CHECK, outcome="failed", message=message)


class Hardware(NamedTuple):
    """What is known of a device."""

    chips: tuple[Chip, ...]
    reasons: tuple[Reason, ...]  # where each architecture is known from, or that it is not
    driver: str | None


@dataclass(frozen=True)
class Predictor:
    """Predicts cells for one machine."""

    system: System = "linux"
    cards: Sequence[Card] = ()  # those that the machine has, which report their own architecture and driver
    installed: Stack | None = None
    is_system_named: bool = False  # by --os; otherwise a cell for another kind of machine is predicted for that one

    def predict(self, cell: Cell) -> CellPrediction:
        device = cell.device
        settings = cell.settings
        if device not in self._known:
            self._known[device] = self._hardware(device)
        hardware = self._known[device]
        own_toolkit = VENDORS[device.vendor].toolkit
        variables = {*rules_of(cell.stack.toolkit).variables, *rules_of(own_toolkit).variables}
        usual = system_for(cell.stack.toolkit if device.vendor == "cpu" else own_toolkit, self.system)
        config = Config(
            stack=cell.stack,
            vendor=device.vendor,
            chips=hardware.chips,
            driver=hardware.driver,
            system=self.system if self.is_system_named else usual,
            index=settings.index,
            packages=settings.packages,
            dtype=settings.dtype,
            compiles=settings.compile,
            env=tuple(sorted(item for item in settings.env.items() if item[0] in variables)),
            has_own_libraries=bool(settings.base or settings.setup or "LD_LIBRARY_PATH" in settings.env),
            is_installed=cell.stack == self.installed or bool(settings.target),
            has_several_cards=device.count > 1,
        )
        grounds = _by_severity((*hardware.reasons, *reasons_for(config)))
        if cell.may_keep_base_torch and own_toolkit in ("cpu", cell.stack.toolkit):
            # The facts are about a torch that may never be installed, so they rule nothing out.
            softened = [replace(reason, severity=min(reason.severity, Severity.DOUBTFUL)) for reason in grounds]
            grounds = _by_severity((unknown(BASE_TORCH), *softened))
        if settings.target and cell.stack.python == FROM_BASE:
            grounds = (unknown("Only `check` or a run can tell what the target holds."),)
        if cell.workaround and grounds[0].severity == Severity.FINE:
            grounds = (Reason(Severity.WORKAROUND, "The cell has a workaround of its own."), *grounds)
        return CellPrediction(device, config, grounds)

    def config_for(self, device: Device, stack: Stack) -> Config:
        """Return the device and the stack as the rules see them, without judging them."""
        hardware = self._hardware(device)
        return Config(stack, device.vendor, hardware.chips, hardware.driver, self.system)

    @cached_property
    def _known(self) -> dict[Device, Hardware]:
        return {}

    def _hardware(self, device: Device) -> Hardware:
        """Identify the device's cards. One that is here has its own driver, unless the cell asks for another."""
        members = () if device.vendor == "cpu" or device.name == ANY_DEVICE else device.members or (device,)
        here = [next(iter(cards_for(member, list(self.cards))), None) for member in members]
        identified = [_identify(member, card) for member, card in zip(members, here, strict=True)]
        driver = next((card.driver for card in here if card and card.driver), None)
        return Hardware(
            chips=tuple(dict.fromkeys(chip for chip, _ in identified)),
            reasons=tuple(dict.fromkeys(reason for _, reason in identified if reason)),
            driver=driver if driver and covers(device.driver or driver, driver) else device.driver,
        )


def _by_severity(reasons: Iterable[Reason]) -> tuple[Reason, ...]:
    return tuple(sorted(reasons, key=lambda reason: -reason.severity))


def _identify(device: Device, card: Card | None) -> tuple[Chip, Reason | None]:
    """Take the card's architecture from its driver, else the matrix, else its name, else the catalog."""
    name = device.name
    catalog = card_catalog(device.vendor)
    is_consumer = bool(catalog.consumer and re.match(catalog.consumer, name, re.IGNORECASE))

    def known(architecture: str, source: Source) -> tuple[Chip, Reason]:
        text = f"{name} has {catalog.architecture_label} {architecture}."
        reason = Reason(Severity.FINE, text, source, about_the_card=True)
        return Chip(architecture, bool(source.doubt), is_consumer), reason

    if card and card.architecture:
        return known(card.architecture, Source("its driver"))
    if device.architecture:
        return known(device.architecture, Source("`cards` in the matrix"))
    if spelled := named_architecture(name):
        return Chip(spelled), None
    models = models_of(name)
    if len({model.architecture for model in models}) == 1:
        return known(models[0].architecture, models[0].source)
    text = f"{name} may be {in_words(model.name for model in models)}." if models else f"{name} is not in the catalog."
    return Chip(None, is_consumer=is_consumer), Reason(Severity.UNKNOWN, text, about_the_card=True)
