"""The search among the known builds for a stack that suits a card and driver, and the YAML that asks for it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import NamedTuple

import yaml

from harness.model.cell import FROM_BASE, Cell, Device, Stack, System, Toolkit
from harness.model.versions import age, covers, is_below, parts
from harness.vendors import VENDOR_OF, VENDORS, axis_of, new_stack, toolkit_name, varied_in
from harness.vendors.rules import Config, Severity, Workaround, reasons_for, rules_of
from harness.vendors.torch_builds import (
    build_of,
    every_release,
    is_pypi_default,
    pythons_of,
    pytorch_index,
    release_of,
    releases,
)

PLAIN_YAML = re.compile(r"\w([\w./+ -]*\w)?|https?://[\w./-]+")
Extras = tuple[tuple[str, str], ...]


class Score(NamedTuple):
    """How many reasons of each severity a stack has. Lower is better."""

    ruled_out: int = 0
    doubtful: int = 0
    unknown: int = 0


@dataclass(frozen=True)
class Suggestion:
    """A stack to try, with the settings that it needs."""

    stack: Stack
    score: Score
    index: str | None = None
    packages: tuple[str, ...] = ()
    workaround: Workaround | None = None

    @property
    def should_work(self) -> bool:
        return not any(self.score)

    def __str__(self) -> str:
        stack = self.stack
        text = f"torch {stack.torch}"
        if stack.toolkit != "cpu":
            text += f" with {toolkit_name(stack.toolkit, stack.toolkit_version)}"
        for axis, version in _named_extras(stack):
            text += f" and {axis_of(axis).label} {version}"
        if self.index:
            text += f", as {VENDOR_OF[stack.toolkit].label}'s {' '.join(self.packages)} through `index`"
        return f"{text} and {self.workaround}" if self.workaround else text

    def caveats(self, asked: Config) -> str:
        """Return sentences on what else must change, each with a space in front."""
        stack = self.stack
        rules = rules_of(stack.toolkit)
        sentences = []
        if stack.python != asked.stack.python:
            sentences.append(f"It needs Python {stack.python}.")
        for axis, version in _named_extras(asked.stack):
            if stack.versions.get(axis, version) != version:
                sentences.append(f"That is with `{axis}: {stack.versions[axis]}`.")
            elif axis not in stack.versions and axis_of(axis).toolkit == stack.toolkit:
                sentences.append(f"That is without `{axis}`.")
        floor = rules.lowest_driver(replace(asked, stack=stack))
        if floor and asked.vendor != "cpu" and is_below(asked.driver or "0", floor):
            sentences.append(f"It needs {rules.driver_name} {floor} or later.")
        if self.index:
            sentences.append(rules.own_index_note)
        if self.index and asked.system == "windows":
            sentences.append("On Windows, use --runner venv.")
        return "".join(f" {sentence}" for sentence in sentences if sentence)

    @property
    def pip_command(self) -> str:
        wanted = self.packages[0] if self.packages else "torch"
        command = f'pip install --force-reinstall "{wanted}=={self.stack.torch}"'
        if VENDOR_OF[self.stack.toolkit].systems == ("macos",) and not self.index:  # PyPI has a Mac's builds
            return command
        return f"{command} --index-url {self.index or pytorch_index(self.stack)}"


def nearest(config: Config) -> Suggestion | None:
    """Return the stack that fares best and is closest to the given one, or None if no other stack would help."""
    needed = _needed_workaround(config)
    if needed and not any(_score(config)):
        return Suggestion(config.stack, Score(), workaround=needed)
    asked = _for_search(config)
    general = _without_stack(asked)
    options = _best_options(general, None, None, ())
    if _is_hopeless(options) and asked.driver:  # the rules then say to change the driver first
        return nearest(replace(asked, driver=None))
    if _is_hopeless(options) or options[0].score >= _score(asked):
        return None

    found = _closest(general, _place(config.stack.torch), config.stack.toolkit_version)
    stack = found.stack
    release = release_of(stack.torch)
    if release and {config.stack.torch, stack.torch} <= set(release.versions) and not found.index:
        stack = replace(stack, torch=config.stack.torch)  # the search tries only each line's last patch
    for axis, version in _named_extras(config.stack):
        # Another torch pins its own release of a library that this one overrides. Any other version stays if it fits.
        if axis_of(axis).toolkit in (None, stack.toolkit) and not axis_of(axis).overrides_torch:
            kept = stack.with_version(axis, version)
            if _score(replace(general, stack=kept)) <= _score(replace(general, stack=stack)):
                stack = kept
    return found if stack is found.stack else replace(found, stack=stack)


def best(config: Config, torch: str | None = None, python: str | None = None) -> Suggestion | None:
    """Return the newest stack that fares best within these versions, or None if the given one does as well."""
    asked = _for_search(config)
    options = _best_options(replace(_without_stack(asked), env=asked.env), torch, python, _named_extras(config.stack))
    if _is_hopeless(options) or (options[0].score >= _score(asked) and not _needed_workaround(asked)):
        return None
    return max(options, key=lambda option: (parts(option.stack.torch), *_preference(option)))


def best_by_driver(config: Config, failed: Collection[tuple[str, str]] = ()) -> list[Suggestion]:
    """Return the newest stack that should work on the cards, then the newest that an older driver runs, and so on.

    `failed` has the versions of torch and the toolkit that must not be offered.
    """
    general = _without_stack(_for_search(replace(config, driver=None)))
    rules = rules_of(general.stack.toolkit)
    found: list[tuple[str, Suggestion]] = []
    candidates = sorted(_candidates(general, None, ()), key=lambda one: parts(one.stack.torch), reverse=True)
    for _, alike in groupby(candidates, key=lambda one: one.stack.torch):
        options = []
        for one in alike:
            floor = rules.lowest_driver(one) or ""
            is_new = all(_adds(floor, None, *earlier) for earlier in found)  # spares most of the scoring
            if is_new and (one.stack.torch, one.stack.toolkit_version) not in failed and not any(_score(one)):
                options.append(
                    (floor, Suggestion(one.stack, Score(), one.index, one.packages, _needed_workaround(one)))
                )
        for floor, option in sorted(options, key=lambda pair: _preference(pair[1]), reverse=True):
            if all(_adds(floor, option.workaround, *earlier) for earlier in found):
                found.append((floor, option))
    return sorted((option for _, option in found), key=lambda option: bool(option.workaround))


def _adds(floor: str, workaround: Workaround | None, earlier_floor: str, earlier: Suggestion) -> bool:
    """Tell whether an older stack is worth offering too: it takes an older driver, or spares a workaround."""
    return parts(floor) < parts(earlier_floor) or bool(earlier.workaround and not workaround)


def _score(config: Config) -> Score:
    found = [reason.severity for reason in reasons_for(config)]
    return Score(found.count(Severity.RULED_OUT), found.count(Severity.DOUBTFUL), found.count(Severity.UNKNOWN))


def _needed_workaround(config: Config) -> Workaround | None:
    return next((reason.needs for reason in reasons_for(config) if reason.needs), None)


@cache
def _named_extras(stack: Stack) -> Extras:
    """Return the stack's extra axes that are not at their default, with their versions."""
    return tuple((axis, version) for axis, version in stack.extra_versions.items() if version != axis_of(axis).default)


def _is_hopeless(options: list[Suggestion]) -> bool:
    return not options or options[0].score.ruled_out > 0


def _for_search(config: Config) -> Config:
    """Drop the settings that no stack can mend, and trust a doubted architecture, which is still the best guide."""
    if not config.dtype and not config.compiles and not any(chip.is_doubted for chip in config.chips):
        return config
    chips = tuple(chip._replace(is_doubted=False) for chip in config.chips)
    keeps_dtype = rules_of(VENDORS[config.vendor].toolkit).dtype_depends_on_stack(config)
    return replace(config, chips=chips, dtype=config.dtype if keeps_dtype else None, compiles=False)


def _without_stack(config: Config) -> Config:
    """Drop what a change of stack would replace, so that many cells share one search."""
    toolkit = config.stack.toolkit if config.vendor == "cpu" else VENDORS[config.vendor].toolkit
    numpy = tuple(package for package in config.packages if package.lower().startswith("numpy"))
    stack = Stack(config.stack.python, "", toolkit)
    return replace(config, stack=stack, index=None, packages=numpy, env=(), is_installed=False)


def _preference(option: Suggestion) -> tuple[object, ...]:
    """Rank a build higher if it is PyTorch's own, needs no workaround, is known at first hand, and is PyPI's."""
    stack = option.stack
    is_first_hand = _is_first_hand(stack)
    return not option.index, not option.workaround, is_first_hand, is_pypi_default(stack), parts(stack.toolkit_version)


def _is_first_hand(stack: Stack) -> bool:
    build = build_of(stack.torch, stack.toolkit, stack.toolkit_version)
    return bool(build and not build.source.doubt)


@cache
def _place(torch: str) -> int:
    """Return the position of the version's line among all the lines."""
    return sum(age(release.versions[0])[:2] <= age(torch)[:2] for release in releases())


@cache
def _closest(general: Config, place: int, toolkit_version: str) -> Suggestion:
    def closeness(option: Suggestion) -> tuple[bool, bool, int]:
        # A workaround that gives up half precision is the last resort, however near.
        keeps_precisions = not (option.workaround and option.workaround.dtype)
        return keeps_precisions, option.stack.python == general.stack.python, -abs(_place(option.stack.torch) - place)

    def tie_break(option: Suggestion) -> tuple[object, ...]:
        return option.stack.toolkit_version == toolkit_version, _place(option.stack.torch), *_preference(option)

    ranked = [(closeness(option), option) for option in _best_options(general, None, None, ())]
    top = max(rank for rank, _ in ranked)
    return max((option for rank, option in ranked if rank == top), key=tie_break)


@cache
def _best_options(general: Config, torch: str | None, python: str | None, extras: Extras) -> list[Suggestion]:
    """Return the candidates that share the best score."""
    options = []
    for candidate in _candidates(general, torch, extras):
        if python not in (None, candidate.stack.python):
            continue
        score = _score(candidate)
        # A doubt about a build's list keeps it from being ruled out, but is no reason to choose it.
        if _is_first_hand(candidate.stack) or not score.doubtful:
            packages = candidate.packages if candidate.index else ()
            options.append(Suggestion(candidate.stack, score, candidate.index, packages, _needed_workaround(candidate)))
    lowest = min((option.score for option in options), default=None)
    return [option for option in options if option.score == lowest]


def _candidates(general: Config, torch: str | None, extras: Extras) -> Iterator[Config]:
    """Yield PyTorch's builds for the toolkit, then the vendor's own."""
    toolkit = general.stack.toolkit
    for stack in _official_stacks(toolkit, torch, general.stack.python, general.system, extras):
        yield replace(general, stack=stack)
    for candidate, pythons in rules_of(toolkit).own_builds(general):
        if torch is None or covers(torch, candidate.stack.torch):
            python = _nearest_python(general.stack.python, pythons)
            yield replace(candidate, stack=_with_extras(replace(candidate.stack, python=python), extras))


@cache
def _official_stacks(toolkit: Toolkit, torch: str | None, python: str, system: System, extras: Extras) -> list[Stack]:
    stacks = []
    for release in every_release() if torch else releases():  # one that the checks cannot run is never offered
        version = torch or release.versions[-1]
        if version not in release.versions:
            continue
        for built_for in release.builds(toolkit):
            build = build_of(version, toolkit, built_for)
            if build and not build.unseen:
                stack = new_stack(_nearest_python(python, pythons_of(version, system)), version, toolkit, built_for)
                stacks.append(_with_extras(stack, extras))
    return stacks


def _with_extras(stack: Stack, extras: Extras) -> Stack:
    for axis, version in extras:
        if axis_of(axis).toolkit in (None, stack.toolkit):
            stack = stack.with_version(axis, version)
    return stack


def _nearest_python(wanted: str, offered: Sequence[str]) -> str:
    if wanted in offered:
        return wanted
    return offered[0] if parts(wanted) < parts(offered[0]) else offered[-1]


def flow(value: object) -> str:
    """Write a value as YAML on one line. A matrix reads every value as text, so versions need no quotes."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{name}: {flow(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if PLAIN_YAML.fullmatch(text) and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', width=2**30).strip()


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value}


def matrix_keys(suggestion: Suggestion) -> dict[str, object]:
    """Return the keys of a matrix that ask for the suggested stack."""
    versions = {
        axis: version for axis, version in suggestion.stack.versions.items() if version != axis_of(axis).default
    }
    workaround = suggestion.workaround and suggestion.workaround.settings
    return _as_keys(versions) | _given(index=suggestion.index, packages=suggestion.packages, workaround=workaround)


def _as_keys(versions: Mapping[str, str]) -> dict[str, object]:
    """Return versions as a matrix writes them, with the packages under `vary`."""
    varied = varied_in(versions)
    return {axis: version for axis, version in versions.items() if axis not in varied} | _given(vary=varied)


def matrix_for(device: Device, suggestion: Suggestion) -> str:
    """Write a matrix with the suggested stack on this device."""
    more = _given(count=device.count if device.count > 1 and not device.members else None, driver=device.driver)
    more |= _given(nodes=device.nodes if device.nodes > 1 else None)
    keys = {"devices": [{"name": device.name, **more} if more else device.name], **matrix_keys(suggestion)}
    if device.architecture:
        keys["cards"] = [{"name": device.name, "vendor": device.vendor, "architecture": device.architecture}]
    return "".join(f"{name}: {flow(value)}\n" for name, value in keys.items())


def override_for(cell: Cell, workaround: Mapping[str, object]) -> str:
    """Write the `overrides` block that gives this cell, and no other, the workaround."""
    versions = {axis: value for axis, value in cell.stack.versions.items() if axis != "python" and value != FROM_BASE}
    match = _given(device=cell.device.name, count=cell.device.count, **_as_keys(versions), mode=cell.mode)
    return f"overrides:\n  - match: {flow(match)}\n    workaround: {flow(workaround)}\n"
