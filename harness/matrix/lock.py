"""matrix.lock: what each stack was taken to mean, and the wheels and base of each image. It names no address."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from harness.domain.cell import BaseImage, Cell, Pinned, Stack, Toolkit
from harness.domain.errors import InputError
from harness.domain.files import read_plain
from harness.matrix.schema import Section

FORMAT = 1
NAME, LIMIT_BYTES = "matrix.lock", 32 << 20
NO_FILE = "(flags)"
# These reach the installer and the engine, so none may hold an option.
Word = Annotated[str, Field(pattern=r"^([A-Za-z0-9][A-Za-z0-9_.+!-]*)$")]
Version = Annotated[str, Field(pattern=r"^([0-9]{1,5}(\.[0-9]{1,5}){0,3}|base|none|bundled)$")]
Hash = Annotated[str, Field(pattern=r"^[a-z0-9]+:[0-9a-f]{32,128}$")]


class LockedStack(Section):
    python: Version
    torch: Version
    toolkit: Toolkit
    toolkit_version: Version | None = None
    cudnn: Version | None = None

    @property
    def stack(self) -> Stack:
        return Stack(self.python, self.torch, self.toolkit, self.toolkit_version or "", self.cudnn)


class LockedWheel(Section):
    version: Word
    hashes: Annotated[list[Hash], Field(min_length=1)]


class LockedBase(Section):
    id: Hash
    digest: Hash | None = None


class LockedImage(Section):
    base: LockedBase | None = None
    wheels: dict[str, dict[Word, str]] = {}  # by platform and layer, a key of `layers`


class LockedMatrix(Section):
    stacks: dict[str, LockedStack] = {}
    images: dict[str, LockedImage] = {}


class Lock(Section):
    format: int = FORMAT
    matrices: dict[str, LockedMatrix] = {}  # one folder may hold several
    layers: dict[str, dict[Word, LockedWheel]] = {}  # each once, since images share most of them

    def of(self, file: Path | None) -> LockedMatrix:
        return self.matrices.get(section_name(file), LockedMatrix())

    def pinned(self, cell: Cell, file: Path | None, is_required: bool) -> Pinned | None:
        if not (image := self.of(file).images.get(image_name(cell, file))):
            return None
        wheels = {
            platform: {layer: self._pins(key) for layer, key in layers.items()}
            for platform, layers in image.wheels.items()
        }
        base = BaseImage(image.base.id, image.base.digest) if image.base else None
        return Pinned(wheels, base=base, is_required=is_required)

    def _pins(self, key: str) -> dict[str, str]:
        return {
            name: " ".join([f"{name}==={wheel.version}", *(f"--hash={one}" for one in wheel.hashes)])
            for name, wheel in self.layers[key].items()
        }


def short_hash(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def lock_path(file: Path | None) -> Path:
    return file.with_name(NAME) if file else Path(NAME)


def section_name(file: Path | None) -> str:
    return file.name if file else NO_FILE


def image_name(cell: Cell, file: Path | None) -> str:
    """The stack, and a hash of the settings that choose files: the same wherever the matrix lies, and for anyone."""
    settings = cell.settings
    index = settings.index and re.sub(r"(?<=://)[^/]*@", "", settings.index).rstrip("/")
    if index and "://" not in index:
        with suppress(ValueError):  # on another drive
            index = Path(os.path.relpath(index, lock_path(file).parent)).as_posix()
    chosen = (settings.base, index, sorted(settings.packages))
    return f"{cell.stack.id} {short_hash(*chosen)}" if any(chosen) else cell.stack.id


def read_lock(file: Path | None) -> Lock | None:
    path, fix = lock_path(file), "Restore it, or remove it and run `gpumatrix lock`."
    try:
        data = json.loads(read_plain(path, LIMIT_BYTES, follow_links=True))
        if data["format"] > FORMAT:
            raise InputError(f"{path} is from a newer gpumatrix.", "Upgrade to read it.")
        lock = Lock.model_validate(data)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", fix) from None
    except ValidationError as error:
        raise InputError(f"{path} is damaged at {'/'.join(map(str, error.errors()[0]['loc']))}.", fix) from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not JSON. A merge may have spoilt it.", fix) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a lock of gpumatrix.", fix) from None
    if lacking := layers_used(lock.matrices) - set(lock.layers):
        raise InputError(f"{path} is damaged: it lacks the layer {min(lacking)}.", fix)
    return lock


def layers_used(matrices: dict[str, LockedMatrix]) -> set[str]:
    images = [image for matrix in matrices.values() for image in matrix.images.values()]
    return {key for image in images for layers in image.wheels.values() for key in layers.values()}
