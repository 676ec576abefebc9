"""An image's recipe: its Dockerfile in layers, and the files that each layer copies, bytecode included."""

import csv
import json
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from harness.envs.binaries import Site
from harness.envs.cache import BYTECODE, cache_folder, digest, lock, scratch_folder
from harness.envs.prerequisites import APT, Prerequisite, expected, for_compiling, probe_script, required
from harness.envs.source_builds import Build, builds_of, install_wheel, rewrite_shebang
from harness.envs.sources import certificates
from harness.envs.uv import find_python
from harness.envs.wheelhouse import Pins, Wheelhouse, names_of
from harness.envs.wheels import library_layers, overriding_axes, resolve, takes_base_packages
from harness.model.cell import IMAGE_NAME, Cell
from harness.model.errors import HostError, InputError
from harness.model.threads import on_stop
from harness.vendors import VENDOR_OF
from harness.vendors.wheels import all_wheels

NEVER_IMPORTED = "/(tests|testing/_internal|pip|setuptools)/"
SCRIPTS = r"^/(bin|\.\.)/"  # a RECORD lists them, but they do not stay among the packages
PREFIX = "/opt/venv"
PYTHON = f"{PREFIX}/bin/python"
# For exported Dockerfiles, and hosts without the cell's Python. Some wheels hold files for other Pythons.
COMPILE = f"python -m compileall -qq -j 0 -x '{NEVER_IMPORTED}' {PREFIX}/lib || true"
LINKED = "linked"  # the layer whose instructions are known only once the wheels are unpacked
WORK = "/build"  # where a source tree is built
APT_LAYERS = ("system", "setup", LINKED, "compilers")
FRAGMENT = "Dockerfile.j2"  # in a vendor's folder


def images_folder() -> Path:
    """Return the templates' folder: inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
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
    prerequisites: tuple[Prerequisite, ...] = ()  # that it installs
    build: Build | None = None  # whose wheel it installs


@dataclass(frozen=True)
class Recipe:
    header: str  # up to and with the FROM line
    layers: list[Layer]
    wheelhouse: Wheelhouse
    index: str | None
    packages: dict[str, str]
    present: frozenset[str]  # the prerequisites that the base has, or the layers before LINKED add

    @property
    def dockerfile(self) -> str:
        return self.header + "".join(f"# layer: {layer.name}\n{layer.instructions}" for layer in self.layers)

    def with_prerequisites(self, layer: Layer) -> Layer:
        """Return the LINKED layer with a step for whatever the wheels need and the image may still lack."""
        platform = self.wheelhouse.platform
        pins = {name: pin for one in self.layers for name, pin in one.pins.items()}
        with scratch_folder() as site:
            self.wheelhouse.install(pins, self.index, "--target", str(site))
            _leave_out(site)
            needs = _lacking(required(Site(site, platform.machine, runs_here=False), platform.python), self.present)
        if not needs:
            return layer
        # The base's own packages, or a cell's LD_LIBRARY_PATH, may bring a library that the loader does not know.
        tests = probe_script(
            one if one.apt else replace(one, test=f"{one.test} || find / -xdev -name {one.name} | grep .")
            for one in needs
        )
        trusted = certificates()
        macros = _templates().get_template("prerequisites.j2").module
        instructions = layer.instructions.rstrip() + "\n" + vars(macros)["layer"](tests, bool(trusted), True) + "\n"
        return replace(layer, instructions=instructions, certificates=trusted, prerequisites=needs)

    def stage(self, layer: Layer, context: Path, copy: bool = False) -> None:
        """Put the layer's files in a build context, as links into the cache unless `copy`."""
        if layer.certificates:
            (context / "certificates.pem").write_text(layer.certificates)
        if layer.build:
            layer.build.stage(self.wheelhouse, context / layer.name)
            if toolchain := layer.build.toolchain_folder(self.wheelhouse):
                shutil.copytree(toolchain, context / "toolchain", dirs_exist_ok=True)
        if layer.pins:
            site = context / layer.name / self._site
            mode = ["--link-mode=copy"] if copy else []
            self.wheelhouse.install(layer.pins, self.index, "--target", str(site), *mode)
            _tidy(site, context / layer.name)

    def stage_wheel(self, wheel: Path, root: Path) -> None:
        """Unpack a wheel that was just built into `root`, as the image will have it."""
        install_wheel(wheel, self.wheelhouse.platform, self.wheelhouse.log, "--target", str(root / self._site))
        _tidy(root / self._site, root)
        if python := self.host_python():
            with scratch_folder() as once:  # the cache would keep that of each edit
                add_bytecode(root / self._site, f"{PREFIX}/{self._site}", python, once)

    @property
    def _site(self) -> str:
        return f"lib/python{self.wheelhouse.platform.python}/site-packages"

    def host_python(self) -> str | None:
        """Return an interpreter on this host of the image's Python version."""
        return find_python(self.wheelhouse.platform.python, self.wheelhouse.log)

    def compile_on_host(self, layer: Layer, context: Path, python: str) -> None:
        """Do a staged layer's COMPILE step here, with `host_python`."""
        add_bytecode(context / layer.name / self._site, f"{PREFIX}/{self._site}", python)


def make_recipe(
    cell: Cell,
    base: str,
    compiler: bool,
    wheelhouse: Wheelhouse,
    add_python: bool,
    present: frozenset[str] = frozenset(),
    toolkit_version: str = "",
) -> Recipe:
    """Resolve the cell's wheels and render its Dockerfile.

    `present` names the prerequisites that the base has. `toolkit_version` is that of its torch, if the cell keeps it.
    """
    wheels = resolve(wheelhouse, cell)
    python = wheelhouse.platform.python
    early = _lacking(expected(replace(cell.stack, python=python), wheels.pins), present)
    for_compiler = _lacking(for_compiling(python), present) if compiler else ()
    builds = _by_layer(builds_of(cell, wheelhouse, wheels, present, toolkit_version))
    needs = {one.name: one for build in builds.values() for one in build.prerequisites(python)}
    for_builds = _lacking(list(needs.values()), present)
    usual = [one for one in for_builds if not one.apt.startswith("g++-")]
    trusted = certificates() if early or for_compiler or for_builds or cell.settings.setup else ""
    template = _templates(VENDOR_OF[cell.stack.toolkit].folder).select_template([FRAGMENT, "common.Dockerfile.j2"])
    text = template.render(
        base=checked_image_name(base),
        stack=cell.stack,
        python=python,
        prefix=PREFIX,
        wheels={name: names_of(pins) for name, pins in wheels.layers.items()},
        libraries=library_layers(),
        overrides=[axis.name for axis in overriding_axes()],
        keeps_base_packages=takes_base_packages(cell.stack),
        compile=COMPILE,
        interpreter=interpreter_layer().instructions if add_python else "",
        expected=probe_script(early),
        compiler=probe_script(for_compiler),
        compilers=[probe_script(step) for step in (usual, [one for one in for_builds if one not in usual]) if step],
        builds=builds,
        work=WORK,
        certificates=bool(trusted),
        # As JSON, so that no line of the user's can become an instruction.
        setup=[json.dumps(["/bin/sh", "-ec", line]) for line in cell.settings.setup],
    )
    header, *rest = re.split(r"(?m)^# layer: (\w+)\n", text.rstrip() + "\n")
    installs = {"system": early, "setup": for_compiler, "compilers": for_builds}
    layers = [
        Layer(name, body, wheels.layers.get(name, {}), trusted if name in installs else "", installs.get(name, ()))
        for name, body in zip(rest[::2], rest[1::2], strict=True)
    ]
    layers = [replace(layer, build=builds.get(layer.name)) for layer in layers]
    if APT.name in present:  # otherwise the system layer could install nothing
        present |= {one.name for one in early}
    return Recipe(header, layers, wheelhouse, wheels.index, wheels.versions, present)


def _by_layer(builds: list[Build]) -> dict[str, Build]:
    """Name each build's layer: source_1, source_2 and so on, and then project_1."""
    named: dict[str, Build] = {}
    for build in builds:
        kind = "project" if build.project else "source"
        named[f"{kind}_{1 + sum(name.startswith(kind) for name in named)}"] = build
    return named


def _lacking(needs: list[Prerequisite], present: frozenset[str]) -> tuple[Prerequisite, ...]:
    return tuple(one for one in needs if one.name not in present)


def _leave_out(site: Path) -> None:
    patterns = [".lock", *(pattern for wheels in all_wheels() for pattern in wheels.left_out)]  # the first is uv's
    for path in [path for pattern in patterns for path in site.glob(pattern)]:
        path.unlink()


def _tidy(site: Path, root: Path) -> None:
    """Turn what uv has installed in a folder into part of the image's environment."""
    _leave_out(site)
    if (site / "bin").is_dir():
        shutil.move(site / "bin", root / "bin")
        for script in (root / "bin").iterdir():
            rewrite_shebang(script, PYTHON)


def interpreter_layer() -> Layer:
    """Return the layer that adds Python to a base that has none."""
    return Layer("interpreter", (images_folder() / "interpreter.Dockerfile").read_text(encoding="utf-8"), {})


def _templates(*folders: Path) -> Environment:
    loader = FileSystemLoader([*folders, images_folder()])
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def add_bytecode(site: Path, place: str, python: str, cache: Path | None = None) -> None:
    """Put bytecode beside the sources in `site`, which the image has at `place`. It is compiled once for each wheel.

    The checks run on a read-only root, where Python would otherwise compile every module in every process.
    """
    for record in sorted(site.glob("*.dist-info/RECORD")):
        listing = record.read_text(encoding="utf-8")
        kept = (cache or cache_folder(BYTECODE)) / f"{record.parent.stem}-{digest(listing, place)}"
        with lock(f"bytecode-{kept.name}"):
            if not kept.exists():
                _compile(site, [row[0] for row in csv.reader(listing.splitlines()) if row], place, python, kept)
        # Linked into uv's cache, a wheel's own bytecode must not be written over.
        shutil.copytree(kept, site, dirs_exist_ok=True, copy_function=_copy_if_absent)


def _copy_if_absent(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copyfile(source, target)


def _compile(site: Path, names: list[str], place: str, python: str, kept: Path) -> None:
    sources = [one for one in names if one.endswith(".py") and not re.search(f"{NEVER_IMPORTED}|{SCRIPTS}", f"/{one}")]
    with scratch_folder() as scratch:
        folder = scratch / "wheel"
        folder.mkdir()
        for name in sources:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(site / name, folder / name)
        # By hash, since an image does not keep the files' times. Checked, so that a `setup` line may patch a source.
        command = [python, "-IS", "-m", "compileall", "-q", "--invalidation-mode=checked-hash", "-d", place]
        command += ["-j0" if len(sources) > 500 else "-j1", str(folder)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run, on_stop(run.kill):
            said = run.communicate()[0].decode(errors="replace")
        # Exit code 1 alone is no fault: some wheels hold files for other Pythons.
        if run.returncode not in (0, 1) or re.search(r"(?m)^OSError", said):
            raise HostError(f"Could not compile {kept.name}: {said[-300:]}", "Check the free disk space.")
        for name in sources:
            (folder / name).unlink()
        folder.rename(kept)
