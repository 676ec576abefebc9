"""A base image's own torch, such as NGC's: how to ask for it, and whether a cell keeps it."""

import re
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from pydantic import BaseModel, Field

from harness.domain.cell import BUNDLED, FROM_BASE, NO_TORCH, Cell, Toolkit
from harness.domain.versions import covers, is_below, line_of

OLDEST = "1.13"  # that the checks run on
# Nothing is imported: some builds of torch load only beside a driver.
QUESTION = r"""
import json, os, re
from importlib import metadata, util
with open(os.path.join(os.path.dirname(util.find_spec("torch").origin), "version.py")) as file:
    build = dict(re.findall(r'''(?m)^_*([a-z]+)_*\b[^=\n]*= *['"](.+)['"]''', file.read()))
packages = {"torch": build["version"]}
for package in metadata.distributions():
    name = re.sub(r"[-_.]+", "-", package.metadata["Name"] or "").lower()
    needs_torch = any(re.match(r"torch(?![\w.-])(?!.*extra *==)", line) for line in package.requires or ())
    if needs_torch or re.match(r"numpy$|(pytorch-)?triton|torch(vision|audio)$|nvidia-|cuda-|rocm", name):
        packages.setdefault(name, package.version)
print("torch:", json.dumps(dict(build, packages=packages)))
"""


class BaseTorch(BaseModel):
    version: str = Field(pattern=r"^\d[\w.+!-]{0,80}$")
    cuda: str | None = None
    hip: str | None = None
    rocm: str | None = None
    packages: dict[str, str]  # it, and those that were built with it or that it was built for

    @classmethod
    def from_answer(cls, answer: str) -> "BaseTorch | None":
        with suppress(ValueError):
            if found := re.search(r"(?m)^torch: (.+)$", answer):
                return cls.model_validate_json(found[1])
        return None

    @property
    def toolkit(self) -> Toolkit:
        return "rocm" if self.hip else "cuda" if self.cuda else "cpu"

    def kept_by(self, cell: Cell) -> Cell:
        """With the base's versions for those that it left out. It comes back as it is if it asks for another torch."""
        stack = cell.stack
        if not cell.may_keep_base_torch or stack.toolkit == "musa" or self._is_unfit_for(cell):
            return cell
        version = stack.toolkit_version if self.toolkit not in cell.unnamed and stack.toolkit != "cpu" else FROM_BASE
        stack = replace(
            stack,
            torch=FROM_BASE,
            toolkit=self.toolkit,
            toolkit_version="" if self.toolkit == "cpu" else version,
            cudnn=None if stack.cudnn == BUNDLED else stack.cudnn,
        )
        return replace(cell, stack=stack)

    def _is_unfit_for(self, cell: Cell) -> bool:
        stack, locked = cell.stack, cell.pinned.wheels.values() if cell.pinned else ()
        own = line_of(self.rocm or self.hip or self.cuda or "0.0")
        is_named = stack.toolkit != "cpu" and stack.toolkit not in cell.unnamed
        wanted = [one for one in map(Requirement, cell.settings.packages) if one.name.lower() == "torch"]
        return (
            is_below(self.version, OLDEST)
            or stack.toolkit not in ("cpu", self.toolkit)
            or (is_named and not covers(own, line_of(stack.toolkit_version)))
            or not all(one.specifier.contains(self.version, prereleases=True) for one in wanted)
            or any("torch" in layers for layers in locked)
        )

    def replaced_in(self, cell: Cell) -> str | None:
        """Its version, if a cell that was accepted gets another."""
        is_kept = cell.stack.torch in (FROM_BASE, NO_TORCH) or cell.stack.toolkit == "musa"
        return None if is_kept else self.version
