"""The reasons for and against a stack: the rules for every vendor, and RULES from a vendor's optional `rules.py`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

from harness.model.card import Card
from harness.model.cell import FROM_BASE, NO_TORCH, SYSTEM_NAMES, Stack, System, Toolkit, VendorName
from harness.model.versions import is_nightly, parts
from harness.vendors import AXES, VENDOR_OF, VENDORS, axis_requirements, toolkit_name, torch_builds
from harness.vendors.catalog import Source
from harness.vendors.torch_builds import builds_source, has_builds, pypi_source

NUMPY_1 = [f"1.{minor}.{patch}" for minor in range(16, 27) for patch in range(7)]


class Chip(NamedTuple):
    """What the rules know of one kind of card."""

    architecture: str | None
    is_doubted: bool = False  # the catalog is not sure that the card has this architecture
    is_consumer: bool = False


@dataclass(frozen=True)
class Config:
    """A cell as the rules see it. It holds no card's name, so that like cells share one cached answer."""

    stack: Stack
    vendor: VendorName  # of the cards; a CPU can run any toolkit's build
    chips: tuple[Chip, ...]  # empty if the cell names no card
    driver: str | None = None
    system: System = "linux"
    index: str | None = None
    packages: tuple[str, ...] = ()
    dtype: str | None = None
    compiles: bool = False
    env: tuple[tuple[str, str], ...] = ()  # only the variables in `Rules.variables`
    has_own_libraries: bool = False  # it has a `base`, `setup` or library path, which may bring anything
    is_installed: bool = False  # the stack is this interpreter's, and may be anyone's build
    has_several_cards: bool = False  # on one machine

    @property
    def is_official(self) -> bool:
        """Tell whether its torch is a release of PyTorch's own, so that the catalog's lists of builds apply."""
        is_release = self.stack.torch not in (NO_TORCH, FROM_BASE) and not is_nightly(self.stack.torch)
        return not self.index and is_release and has_builds(self.stack.toolkit)

    def variable(self, name: str) -> str | None:
        return dict(self.env).get(name)


@dataclass(frozen=True)
class Workaround:
    """Settings that let a cell work, and that change nothing outside it."""

    note: str
    env: tuple[tuple[str, str], ...] = ()
    dtype: str | None = None

    def __str__(self) -> str:
        changes = [f"{name}={value}" for name, value in self.env]
        if self.dtype:
            changes.append(f"dtype {self.dtype}")
        return " and ".join(changes)

    @property
    def settings(self) -> dict[str, object]:
        """Return it as a matrix writes it."""
        given = {"note": self.note, "env": dict(self.env), "dtype": self.dtype}
        return {name: value for name, value in given.items() if value}


class Severity(IntEnum):
    FINE = 0
    WORKAROUND = 1
    UNKNOWN = 2
    DOUBTFUL = 3  # the cell would be ruled out, but for a doubt about a fact
    RULED_OUT = 4


@dataclass(frozen=True)
class Reason:
    """One fact that bears on a prediction. The most severe decides it."""

    severity: Severity
    text: str
    source: Source | None = None
    needs: Workaround | None = None  # which the cell does not have yet
    fix: str = ""  # other than a change of stack
    about_the_card: bool = False

    def __str__(self) -> str:
        return f"{self.text} (Source: {self.source})" if self.source else self.text


def fine(text: str, source: Source | None = None) -> Reason:
    return Reason(Severity.FINE, text, source)


def unknown(text: str, source: Source | None = None) -> Reason:
    return Reason(Severity.UNKNOWN, text, source)


def against(text: str, source: Source, doubted: bool = False, fix: str = "") -> Reason:
    """Rule a cell out, unless the source or another fact is `doubted`. No rule may do it in any other way."""
    return Reason(Severity.DOUBTFUL if source.doubt or doubted else Severity.RULED_OUT, text, source, fix=fix)


class Rules:
    """What is known of one toolkit's stacks. Subclass it and write `reasons`; all the rest is optional.

    The general rules have already seen to it that the build exists, and that the cards are this vendor's or the CPU.
    """

    variables: tuple[str, ...] = ()  # those of a cell's `env` that the rules read
    judges_driver = False  # they check the driver, so a cell that names only a driver gets an answer
    driver_name = "driver"  # as it stands before a version in a sentence

    def reasons(self, config: Config) -> Iterable[Reason]:
        """Yield what speaks for and against the stack, made with `fine`, `unknown` and `against`."""
        if config.vendor != "cpu":
            yield unknown("gpumatrix has no rules for this vendor's cards, so only a run can tell.")

    def lowest_driver(self, config: Config) -> str | None:
        """Return the oldest driver that runs the stack on the cards, if the driver matters."""
        return None

    def highest_driver(self, config: Config) -> str | None:
        """Return the last branch of drivers that knows the cards, if later ones do not."""
        return None

    def driver_branches(self) -> Sequence[str]:
        """Return the branches of drivers that a reader of the report can choose from."""
        return ()

    def driver_mistake(self, driver: str) -> tuple[str, str] | None:
        """Return the cause and the fix, if this cannot be a version of the vendor's driver."""
        return None

    def dtype_depends_on_stack(self, config: Config) -> bool:
        """Tell whether another stack could mend the cell's `dtype`. Normally it is the card that lacks it."""
        return False

    # For a vendor that builds torch itself
    own_index_note = ""  # what a user should know before taking torch from the vendor's index
    matrix_fix: str | None = None  # if no listed build will do: how a matrix gets the vendor's torch
    install_fix: str | None = None  # and how another program does

    def is_own_index(self, index: str) -> bool:
        """Tell whether this is the vendor's index of torch builds, which `reasons` then judges."""
        return False

    def own_builds(self, config: Config) -> Iterable[tuple[Config, Sequence[str]]]:
        """Yield the vendor's builds for these cards, each with its Pythons, as candidates for the nearest stack."""
        return ()

    # For `build`, which holds the installed torch's list of architectures against the cell's cards
    def wanted_code(self, config: Config, architecture: str) -> str:
        """Return the architecture whose code the card will ask for."""
        return architecture

    def has_code(self, config: Config, architecture: str, code: Sequence[str]) -> bool:
        """Tell whether any of the listed code runs on the card."""
        return self.wanted_code(config, architecture) in code

    def has_portable_code(self, architecture: str, code: Sequence[str]) -> bool:
        """Tell whether the driver might compile some of the listed code for the card."""
        return False

    def workaround_for_code(self, config: Config, code: Sequence[str]) -> Workaround | None:
        """Return a workaround that is known to run the listed code on the cards."""
        return None

    # For `run --try-fixes`
    def remedies(self, stack: Stack, cards: Sequence[Card], host: Sequence[Card]) -> Mapping[str, list[Workaround]]:
        """Return what to try after a failure on these cards, under the names that signatures use for it."""
        return {}


@cache
def rules_of(toolkit: Toolkit) -> Rules:
    return VENDOR_OF[toolkit].part("rules", Rules())


def is_vendors_index(index: str) -> bool:
    """Tell whether this is some vendor's own index of torch builds."""
    return any(rules_of(toolkit).is_own_index(index) for toolkit in VENDOR_OF)


@lru_cache(maxsize=50_000)
def reasons_for(config: Config) -> tuple[Reason, ...]:
    """Apply the general rules and the toolkit's own, and return their reasons, the most severe first."""
    found = [wrong] if (wrong := _wrong_vendor(config) or _wrong_system(config)) else list(_with_right_vendor(config))
    if config.is_installed:  # it may be anyone's build, and trying it costs no download
        found = [replace(reason, severity=min(reason.severity, Severity.DOUBTFUL)) for reason in found]
    return tuple(sorted(dict.fromkeys(found), key=lambda reason: -reason.severity))


def _wrong_system(config: Config) -> Reason | None:
    """Rule out cards or a toolkit that torch does not drive on the cell's system."""
    for vendor in (VENDORS[config.vendor], VENDOR_OF[config.stack.toolkit]):
        if config.system not in vendor.systems:
            text = f"torch has no {AXES[vendor.toolkit].label} on {SYSTEM_NAMES[config.system]}."
            return against(text, builds_source(), fix=f"Use {SYSTEM_NAMES[vendor.systems[0]]}, or the CPU.")
    return None


def _wrong_vendor(config: Config) -> Reason | None:
    """Rule out a toolkit that cannot drive the cards. Any build runs on the CPU."""
    stack = config.stack
    vendor = VENDORS[config.vendor]
    if not vendor.is_gpu or stack.toolkit == vendor.toolkit:
        return None
    needed = f"{vendor.label} cards need {AXES[vendor.toolkit].label}"
    if stack.toolkit != "cpu":
        return against(f"{AXES[stack.toolkit].label} cannot drive this card: {needed}.", builds_source())
    if stack.torch == NO_TORCH:  # the user's framework may bring the toolkit
        return None
    return against(f"This torch is a CPU-only build, and {needed}.", builds_source())


def _with_right_vendor(config: Config) -> Iterator[Reason]:
    yield from _build(config)
    yield from rules_of(config.stack.toolkit).reasons(config)
    asks_about_driver = config.driver and rules_of(VENDORS[config.vendor].toolkit).judges_driver
    if config.vendor != "cpu" and not config.chips and not asks_about_driver:
        yield unknown("No card is named: add --device.")
    if any(chip.architecture is None for chip in config.chips):
        yield unknown("Only a run can tell, unless `cards` in the matrix gives the card's architecture.")


def _build(config: Config) -> Iterator[Reason]:
    if config.is_installed:
        yield fine("This stack is installed here.")
        return
    from_base = VENDOR_OF[config.stack.toolkit].torch_from_base
    if config.is_official:
        yield _existence(config)
    elif is_nightly(config.stack.torch):
        yield unknown("The catalog lists no nightly builds, so only a build can tell what this one holds.")
    elif not config.index and config.stack.torch not in (NO_TORCH, FROM_BASE) and not from_base:
        label = AXES[config.stack.toolkit].label
        yield unknown(f"The catalog lists no builds of torch for {label}, so only a build can tell.")
    elif not config.index:
        yield unknown("The base image or your packages bring the stack, so only a build can tell what it holds.")
    elif not rules_of(config.stack.toolkit).is_own_index(config.index):
        yield unknown("torch comes from the cell's own index, so only a build can tell what it holds.")
    if has_builds(config.stack.toolkit):
        yield from _numpy(config)


def _existence(config: Config) -> Reason:
    """Look the build up. What is newer than the catalog is unknown, never ruled out."""
    stack = config.stack
    known = torch_builds.every_release()
    release = torch_builds.release_of(stack.torch)
    if not release or stack.torch not in release.versions:
        # The three newest lines may still get patch releases.
        if parts(known[0].versions[0]) < parts(stack.torch) < parts(known[-3].versions[0]):
            return against(f"There is no torch {stack.torch}.", pypi_source())
        span = f"{known[0].versions[0]} to {known[-1].versions[-1]}"
        return unknown(f"torch {stack.torch} is not in the catalog, which spans {span}.")

    pythons = torch_builds.pythons_of(stack.torch, config.system)
    if stack.python not in pythons:
        text = f"torch {stack.torch} has no build for Python {stack.python}, only for {pythons[0]} to {pythons[-1]}."
        may_follow = release == known[-1] and parts(stack.python) > parts(pythons[-1])
        return against(text, pypi_source(), doubted=may_follow)

    label = toolkit_name(stack.toolkit, stack.toolkit_version)
    build = torch_builds.build_of(stack.torch, stack.toolkit, stack.toolkit_version)
    if build is None and not release.complete:
        return unknown(f"The catalog knows no build of torch {stack.torch} for {label}, but may not list them all.")
    if build is None:
        others = ", ".join(release.builds(stack.toolkit)) or "other toolkits"
        return against(f"torch {stack.torch} has no build for {label}, only for {others}.", builds_source())
    if build.unseen:
        return unknown(f"A build of torch {stack.torch} for {label} was planned, but has not been seen.")
    return fine(f"torch {stack.torch} has a build for {label} and Python {stack.python}.", builds_source())


def _numpy(config: Config) -> Iterator[Reason]:
    source = torch_builds.needs_numpy_1(config.stack.torch)
    if not source:
        return
    text = f"torch {config.stack.torch} cannot exchange arrays with NumPy 2"
    if any(map(_demands_numpy_2, config.packages)):
        fix = "Take numpy out of `packages`: gpumatrix then pins numpy<2."
        yield against(f"{text}, which `packages` asks for.", source, fix=fix)
    elif any(map(_demands_numpy_2, axis_requirements(config.stack))):
        yield against(f"{text}, which `vary` asks for.", source, fix="Drop this cell with `exclude`.")
    else:
        yield fine(f"{text}, so gpumatrix pins numpy<2.", source)


def _demands_numpy_2(package: str) -> bool:
    from packaging.requirements import Requirement  # slow to import, and seldom needed

    wanted = Requirement(package)
    return wanted.name.lower() == "numpy" and not any(wanted.specifier.filter(NUMPY_1))
