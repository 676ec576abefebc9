"""An image's recipe: Dockerfile text in layers, and the files that each layer copies."""

import json
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from harness.builds.sources import certificates
from harness.builds.space import names_of
from harness.builds.wheelhouse import Pins, Wheelhouse
from harness.builds.wheels import LIBRARIES, resolve
from harness.domain.cell import IMAGE_NAME, Cell
from harness.domain.errors import InputError

PREFIX = "/opt/venv"
PYTHON = f"{PREFIX}/bin/python"
# Checks run on a read-only root, so bytecode is made in the build. Some wheels hold files for other Pythons.
COMPILE = f"python -m compileall -qq -j 0 -x '/(tests|testing/_internal|pip|setuptools)/' {PREFIX}/lib || true"
LEFT_OUT = (
    ".lock",  # uv's
    "triton/backends/nvidia/lib/cupti/*_static.a",  # only a C linker could use these
    "nvidia/*/lib/libnvrtc*.alt.so*",  # this and the next: torch neither links nor loads them
    "nvidia/*/lib/libcusolverMg.so*",
)


def images_folder() -> Path:
    """Inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "images" if (package / "images").is_dir() else package.parent / "images"


def checked_image_name(name: str) -> str:
    if not re.fullmatch(IMAGE_NAME, name, re.ASCII):
        raise InputError(f"`{name}` is not an image's name.", "Set `base` to a real one, such as python:3.11-slim.")
    return name


@dataclass(frozen=True)
class Layer:
    name: str
    instructions: str
    pins: Pins
    certificates: str = ""


@dataclass(frozen=True)
class Recipe:
    header: str  # up to and with the FROM line
    layers: list[Layer]
    wheelhouse: Wheelhouse
    index: str | None
    packages: dict[str, str]

    @property
    def dockerfile(self) -> str:
        return self.header + "".join(f"# layer: {layer.name}\n{layer.instructions}" for layer in self.layers)

    def stage(self, layer: Layer, context: Path, copy: bool = False) -> None:
        """Put the layer's files in a build context, as links into the cache unless `copy`."""
        if layer.certificates:
            (context / "certificates.pem").write_text(layer.certificates)
        if not layer.pins:
            return
        root = context / layer.name
        site = root / "lib" / f"python{self.wheelhouse.target.python}" / "site-packages"
        self.wheelhouse.install(layer.pins, self.index, "--target", str(site), *(["--link-mode=copy"] if copy else []))
        for path in [path for pattern in LEFT_OUT for path in site.glob(pattern)]:
            path.unlink()
        if (site / "bin").is_dir():
            shutil.move(site / "bin", root / "bin")
            for script in (root / "bin").iterdir():
                _repoint(script)


def _repoint(script: Path) -> None:
    """Scripts name the host's Python: on one line, or through sh when its path has a space."""
    if script.is_file():
        content, mode = script.read_bytes(), script.stat().st_mode
        shebang = re.match(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python.*\n", content)
        if shebang:
            script.unlink()  # it may be a link into the cache
            script.write_bytes(f"#!{PYTHON}\n".encode() + content[shebang.end() :])
            script.chmod(mode)


def interpreter_layer() -> Layer:
    """Adds Python to a base that has none."""
    return Layer("interpreter", (images_folder() / "interpreter.Dockerfile").read_text(encoding="utf-8"), {})


def make_recipe(cell: Cell, base: str, compiler: bool, wheelhouse: Wheelhouse, add_python: bool) -> Recipe:
    wheels = resolve(wheelhouse, cell)
    trusted = certificates() if compiler or cell.settings.setup else ""
    templates = Environment(
        loader=FileSystemLoader(images_folder()), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    text = templates.get_template(f"{cell.stack.toolkit}.Dockerfile.j2").render(
        base=checked_image_name(base),
        stack=cell.stack,
        python=wheelhouse.target.python,
        prefix=PREFIX,
        wheels={name: names_of(pins) for name, pins in wheels.layers.items()},
        libraries=LIBRARIES,
        compile=COMPILE,
        interpreter=interpreter_layer().instructions if add_python else "",
        compiler=compiler,
        certificates=bool(trusted),
        # As JSON, so that no line of the user's can become an instruction.
        setup=[json.dumps(["/bin/sh", "-ec", line]) for line in cell.settings.setup],
    )
    header, *rest = re.split(r"(?m)^# layer: (\w+)\n", text.rstrip() + "\n")
    layers = [Layer(name, body, wheels.layers.get(name, {})) for name, body in zip(rest[::2], rest[1::2], strict=True)]
    layers = [replace(layer, certificates=trusted) if layer.name == "setup" else layer for layer in layers]
    return Recipe(header, layers, wheelhouse, wheels.index, wheels.versions)
