"""Settings and labels from their layers: top level, mode, include, overrides, flags. Later wins."""

from dataclasses import fields, replace
from pathlib import Path

from harness.domain.cell import Cell, Settings
from harness.matrix.document import Location
from harness.matrix.load import Request
from harness.matrix.schema import RunSettings

SETTINGS = {field.name for field in fields(Settings)}
LABELS = {"name", "note", "expect"}

Placed = tuple[Location, RunSettings]


def apply_layers(cell: Cell, layers: list[Placed], request: Request) -> Cell:
    # Only the last workaround is recorded, so only its settings may take effect.
    last = max((i for i, (_, layer) in enumerate(layers) if "workaround" in layer.model_fields_set), default=None)
    for position, (location, layer) in enumerate(layers):
        if not layer.model_fields_set & {*SETTINGS, *LABELS, "workaround"}:
            continue
        labels = {name: getattr(layer, name) for name in layer.model_fields_set & LABELS}
        cell = replace(cell, settings=_over(cell.settings, layer, location, request), **labels)
        workaround = getattr(layer, "workaround", None)
        if workaround and position == last:
            settings = _over(cell.settings, workaround, (*location, "workaround"), request)
            written = workaround.model_dump(exclude_unset=True)
            cell = replace(cell, settings=settings, workaround=workaround.note, workaround_as_written=written)
    if request.flags.base_image:
        cell = replace(cell, settings=replace(cell.settings, base=request.flags.base_image))
    return cell


def _over(settings: Settings, layer: RunSettings, location: Location, request: Request) -> Settings:
    folder = request.file.parent.absolute() if request.file else Path.cwd()
    changes = {name: getattr(layer, name) for name in layer.model_fields_set & SETTINGS}
    changes = {name: tuple(value) if isinstance(value, list) else value for name, value in changes.items()}
    if "env" in changes:
        changes["env"] = {**settings.env, **layer.env}
    if "public_env" in changes:
        changes["public_env"] = (*settings.public_env, *layer.public_env)
    if changes.get("index") and "://" not in changes["index"]:
        changes["index"] = str(folder / changes["index"])
        if not Path(changes["index"]).is_dir():
            cause, fix = f"there is no folder {changes['index']}.", "Give a folder of wheels, or an https:// address."
            raise request.document.error((*location, "index"), cause, fix)
    if "checks" in changes:
        changes["checks"] = tuple(folder / name for name in layer.checks)
        for index, path in enumerate(changes["checks"]):
            if path.suffix != ".py" or not path.is_file():
                cause, fix = f"`{layer.checks[index]}` is not a Python file.", "Give its path from the matrix's folder."
                raise request.document.error((*location, "checks", index), cause, fix)
    return replace(settings, **changes)
