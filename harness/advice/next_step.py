"""The command to type after a cell's prediction."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from harness.advice.nearest import Score, Suggestion
from harness.advice.prediction import CellPrediction
from harness.model.cell import ANY_DEVICE, PLUS, Cell, Device
from harness.vendors import AXES, VENDOR_OF, axis_of
from harness.vendors.card_names import models_of
from harness.vendors.rules import is_vendors_index
from harness.vendors.torch_builds import OLDEST_CHECKED, is_too_old, variant

SAVED_MATRIX = "nearest.yaml"
TEST_IT = "To test it"
Flags = Sequence[tuple[str, str]]


class Step(NamedTuple):
    purpose: str  # such as "To test it"
    command: str
    install: str | None = None  # pip's line for the stack that the command is about


class Asked(NamedTuple):
    """How the plan was asked for."""

    flags: Flags  # those that make `run` choose the same cells
    has_matrix: bool = False  # a file's settings apply besides
    names_stacks: bool = False  # the file is no matrix, so a command must spell each stack out
    image: str | None = None  # an image holds the stack


def command_line(command: str, flags: Iterable[tuple[str, str]]) -> str:
    """Write a command. Double quotes mean the same in sh, cmd and PowerShell."""
    words = [word for flag in dict.fromkeys(flags) for word in flag if word]
    return " ".join(
        ["gpumatrix", command, *(one if re.fullmatch(r"[\w./:=+@-]+", one) else _quoted(one) for one in words)]
    )


def _quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'" if re.search(r'["$`!]', word) else f'"{word}"'


def next_step(cell: Cell, prediction: CellPrediction, asked: Asked) -> Step:
    """Return what tests the cell, or the nearest stack if something speaks against the cell."""
    stack = cell.stack
    vendor = VENDOR_OF[stack.toolkit]
    if cell.unmade:
        return Step("To see why no card was found", "gpumatrix doctor")
    if asked.image and prediction.prediction != "incompatible":
        return Step("To test the image", command_line("check", [("", asked.image), *_device(cell.device)]))
    if (prediction.is_bad or is_too_old(stack.torch)) and (suggestion := prediction.suggestion):
        return _nearest_step(cell, prediction, suggestion, asked)

    flags = [*asked.flags, *(_stack_flags(cell) if asked.names_stacks else ())]
    models = models_of(cell.device.name)
    if models[1:] and not cell.device.members and not all(chip.architecture for chip in prediction.config.chips):
        others = [flag for flag in flags if flag[0] != "--device"]
        return Step("To name the model, such as", command_line("plan", [*others, ("--device", models[0].name)]))
    if vendor.torch_from_base and not cell.settings.base and not prediction.config.is_installed:
        purpose = f"To test it, with the {vendor.label} image for this card as IMAGE"
        return Step(purpose, command_line("run", [*flags, ("--base-image", "IMAGE")]))
    if prediction.prediction == "incompatible":
        return Step("To try it all the same", command_line("run", [*flags, ("--force", "")]))
    install = _install(cell, prediction)
    if is_too_old(stack.torch):
        purpose = f"The checks need torch {OLDEST_CHECKED} or later. To read the packages once they are installed"
        return Step(purpose, command_line("check", [("--no-run", ""), *_device(cell.device)]), install)
    return Step(TEST_IT, command_line("run", flags), install)


def _nearest_step(cell: Cell, prediction: CellPrediction, suggestion: Suggestion, asked: Asked) -> Step:
    kept = [flag for flag in asked.flags if flag[0] in ("-f", "--os", "--runner") and flag[1] != "current"]
    stack = suggestion.stack
    # Flags cannot name an index or a workaround. Given no version of the toolkit, `run` chooses them itself.
    has_settings = bool(suggestion.index or suggestion.workaround)
    drops_an_axis = cell.stack.versions.keys() - stack.versions.keys()
    pins_torch = any(re.match(r"(?i)torch\b(?!-)", one) for one in cell.settings.packages)
    drops_a_setting = pins_torch or cell.settings.index or prediction.config.env  # the search leaves these out
    is_overruled = has_settings or drops_an_axis or drops_a_setting or cell.device.architecture
    if asked.has_matrix and is_overruled and cell.device.name != ANY_DEVICE:
        flags = [("-f", SAVED_MATRIX), *(flag for flag in kept if flag[0] != "-f")]
        purpose = f"To test the nearest stack, with its matrix saved as {SAVED_MATRIX}"
        return Step(purpose, command_line("run", flags), suggestion.pip_command)
    versions = {
        name: version
        for name, version in stack.versions.items()
        if not (has_settings and name == stack.toolkit)
        and (version != axis_of(name).default or version != cell.stack.versions.get(name, version))
    }
    flags = [
        *kept,
        *_device(cell.device),
        *(_axis_flag(name, version) for name, version in versions.items() if version),
    ]
    return Step("To test the nearest stack", command_line("run", flags), suggestion.pip_command)


def _axis_flag(name: str, version: str) -> tuple[str, str]:
    return (f"--{name}", version) if name in AXES else ("--vary", f"{name}={version}")


def _device(device: Device) -> Flags:
    name = device.name if device.members else PLUS.join([device.name] * device.count)
    return [] if device.name == ANY_DEVICE else [("--device", name)]


def _stack_flags(cell: Cell) -> Flags:
    stack = cell.stack
    torch = stack.torch if cell.settings.index else f"{stack.torch}+{variant(stack)}"
    return [*_device(cell.device), ("--torch", torch), ("--python", stack.python)]


def _install(cell: Cell, prediction: CellPrediction) -> str | None:
    """Return pip's line for the cell's torch, if that comes from a public index."""
    config = prediction.config
    if config.is_installed or cell.may_keep_base_torch:
        return None
    if config.index and is_vendors_index(config.index):
        with_extras = [found[0] for one in config.packages if (found := re.match(r"torch\[.*?\]", one))]
        return Suggestion(config.stack, Score(), config.index, tuple(with_extras)).pip_command
    return Suggestion(config.stack, Score()).pip_command if config.is_official else None
