"""Carry out a recipe's Dockerfile in an unpacked image, which Apptainer calls a sandbox, and pack that as a SIF file.

Every step runs inside the container, so that no link in the image can lead a write to the host's files.
"""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.envs.apptainer import files
from harness.envs.apptainer.tool import DISK_FIX, FAILED, Apptainer, Bind, Container, building_folder, last_error
from harness.envs.cache import scratch_folder, stoppable_lock
from harness.envs.docker.images import HOST_FAULT
from harness.envs.docker.recipe import APT_LAYERS, COMPILE, LINKED, PREFIX, PYTHON, WORK, Layer, Recipe
from harness.envs.prerequisites import install_failure
from harness.envs.source_builds import SCRIPT, WAITING, package_of
from harness.envs.sources import proxies
from harness.model.errors import GpumatrixError, HostError, StackError
from harness.model.progress import Log

CONTEXT = "/tmp/.context"
ENVIRONMENT = "/.singularity.d/env/91-environment.sh"  # Apptainer reads it after the base's variables
MOUNT_POINTS = ("dev", "proc", "sys", "tmp", "var", "var/tmp", "etc", "root")
MOUNTED_FILES = ("etc/hosts", "etc/resolv.conf")
# What installing packages takes. Root gets no more than these.
CAPABILITIES = "CHOWN,DAC_OVERRIDE,FOWNER,FSETID,KILL,SETGID,SETUID,SETFCAP"
# With subordinate ids, the build would leave files that the user can neither pack nor delete.
FAKE_ROOT = ("--fakeroot", "--ignore-subuid")
NO_SECOND_USER = r"(?i)(chown|ownership|setgroups|set[eug]+id).*(invalid|not permitted)"
# Copies, since the staged files are links into the cache. All may read them, as in an engine's layer.
COPY = """
import os, shutil, sys
def copy(source, target):
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
        for name in os.listdir(source):
            copy(os.path.join(source, name), os.path.join(target, name))
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.lexists(target):
            os.unlink(target)
        shutil.copyfile(source, target)
        os.chmod(target, 0o755 if os.stat(source).st_mode & 0o100 else 0o644)
copy(*sys.argv[1:])
"""


def instructions_of(text: str) -> list[tuple[str, str]]:
    """Return each instruction of a layer with its argument."""
    lines = re.sub(r"\\\n", "", re.sub(r"(?m)^ *#.*\n", "", text)).split("\n")
    return [(line.partition(" ")[0], line.partition(" ")[2].strip()) for line in lines if line.strip()]


@dataclass
class Sandbox:
    apptainer: Apptainer
    folder: Path
    offline: bool
    log: Log
    project_packages: list[str] = field(default_factory=list)

    @property
    def root(self) -> Path:
        return self.folder / "root"

    def add(self, layer: Layer, recipe: Recipe | None = None) -> None:
        """Do what the layer's instructions say."""
        steps = instructions_of(layer.instructions)
        if not steps:
            return
        if layer.build and recipe:
            self._add_build(layer, recipe)
            return
        self.log.step(f"building the {layer.name} layer")
        with scratch_folder() as context:
            if recipe:
                recipe.stage(layer, context)
                if ("RUN", COMPILE) in steps and (python := recipe.host_python()):
                    recipe.compile_on_host(layer, context, python)
                    steps.remove(("RUN", COMPILE))
            arguments: dict[str, str] = {}
            for instruction, text in steps:
                if instruction == "RUN":
                    command = json.loads(text) if text.startswith("[") else ["/bin/sh", "-c", text]
                    self._step(layer, command, arguments)
                elif instruction == "COPY":
                    self._copy(layer, context, *text.split())
                elif instruction == "ENV":
                    self._step(layer, ["/bin/sh", "-c", f'printf "\\nexport %s\\n" "$0" >> {ENVIRONMENT}', text])
                elif instruction == "ARG":
                    arguments[text.partition("=")[0]] = text.partition("=")[2]
                elif instruction not in ("USER", "ENTRYPOINT", "CMD"):  # these mean nothing to `apptainer exec`
                    raise ValueError(f"The apptainer runner does not know the instruction {instruction}.")

    def _copy(self, layer: Layer, context: Path, source: str, target: str) -> None:
        self.log.progress.detail("copying")
        self._step(layer, [PYTHON, "-ISB", "-c", COPY, f"{CONTEXT}/{source}", target], context=context)

    def _add_build(self, layer: Layer, recipe: Recipe) -> None:
        """Build the wheel without a network, on a read-only image, and add only its files."""
        build = layer.build
        assert build
        toolchain = build.toolchain_folder(recipe.wheelhouse)
        with scratch_folder() as work, scratch_folder() as context:
            build.stage(recipe.wheelhouse, work)
            binds = [Bind(work, WORK, writable=True), *([Bind(toolchain, "/toolchain")] if toolchain else [])]
            command = [PYTHON, f"{WORK}/{SCRIPT.name}", *(["/toolchain"] if toolchain else [])]
            container = Container(self.root, binds, {"HOME": "/tmp"}, python=PYTHON)
            self.log.progress.doing(WAITING)
            with stoppable_lock("compiling") if build.system.compiles else nullcontext():
                self.log.step(f"building {build.name}")
                code = self.apptainer.run(container, command, self.log)
            if code == FAILED:
                raise HostError(f"Could not build {build.name}: {last_error(self.log.text())}.", "Run it again.")
            for path in (work / "wheel", *work.glob("wheel/*")):
                if path.is_symlink() and path.parent.resolve().is_relative_to(work.resolve()):
                    path.unlink()  # it could name a file of the host's
            wheel = build.outcome(code, work / "wheel", self.log)
            self.log.step(f"building the {layer.name} layer")
            recipe.stage_wheel(wheel, context / layer.name)
            self._copy(layer, context, layer.name, PREFIX)
        if build.project:
            self.project_packages.append(package_of(wheel))

    @cached_property
    def _as_root(self) -> Sequence[str]:
        """Return the options under which a step may write to the image as root."""
        if os.getuid() == 0:
            return [f"--add-caps={CAPABILITIES}"]
        trial = Container(self.root, options=["--writable", *FAKE_ROOT], has_network=True)
        if not self.apptainer.output_of(trial, ["/bin/sh", "-c", ":"], self.log)[0]:
            return FAKE_ROOT
        return [*FAKE_ROOT, "--ignore-fakeroot-command"]  # the host's may need a newer C library than the image has

    def _step(
        self, layer: Layer, command: Sequence[str], arguments: dict[str, str] | None = None, context: Path | None = None
    ) -> None:
        """Run a command as root, and raise if it fails. /tmp lasts for the whole build, and is not in the image."""
        has_network = layer.name in ("interpreter", *APT_LAYERS) and not self.offline and not context
        variables = {"APT_CONFIG": "/tmp/.apt.conf", **(proxies() if has_network else {}), **(arguments or {})}
        binds = [Bind(self.folder / "tmp", "/tmp", writable=True), *([Bind(context, CONTEXT)] if context else [])]
        options = ["--writable", "--no-umask", "--no-mount=tmp", *self._as_root]
        container = Container(self.root, binds, variables, has_network=has_network, options=options)
        mark = f"--> {shlex.join(command).splitlines()[0][:200] if not context else 'copying'}\n"
        self.log.write(mark)
        if code := self.apptainer.run(container, command, self.log):
            raise _failure(layer, command[-1], code, self.log.text().rpartition(mark)[2][-4000:], self.offline)

    def pack(self, file: Path) -> files.Record:
        self.log.step("packing the SIF file")
        # By its relative path, since the image's labels name its source.
        self.apptainer.build(self.folder / "built.sif", self.root.name, self.folder, self.log)
        return files.keep(self.folder / "built.sif", file, files.Record(project_packages=self.project_packages))


def _failure(layer: Layer, line: str, code: int, output: str, offline: bool) -> GpumatrixError:
    """Return the error for a failed step. Only a fault of the cell's own is a StackError."""
    is_hosts = code >= 128 and (code != FAILED or re.search(r"(?m)^(FATAL|ERROR) *:", output))
    if not is_hosts and not re.search(r"(?i)no space left|quota exceeded", output):
        network_fix = "Run without --offline." if offline else "Check the network, the proxy and the disk."
        if layer.name == "interpreter":
            return HostError("The base image has no Python, and apt-get could not add it.", network_fix)
        if "lacking()" in line:
            return install_failure(layer.prerequisites, output, offline)
        if layer.name == "setup" and line != "/opt/certificates.pem":
            cause = " ".join([f"`{line}` ended with exit code {code}.", *output.strip().splitlines()[-3:]])
            if re.search(HOST_FAULT, output):
                return HostError(cause, network_fix)
            if os.getuid() and re.search(NO_SECOND_USER, output):
                return HostError(cause, "That line needs a second user. Install `fakeroot`, or put it in the `base`.")
            return StackError(cause, "Correct that `setup` line; it runs as root, under sh -e.")
    return HostError(f"Could not build the {layer.name} layer: {last_error(output)}.", DISK_FIX)


@contextmanager
def unpacked(apptainer: Apptainer, base: Path, offline: bool, log: Log) -> Iterator[Sandbox]:
    """Yield a sandbox that starts as the base."""
    with building_folder() as folder:
        sandbox = Sandbox(apptainer, folder, offline, log)
        log.step("unpacking the base image")
        (folder / base.name).symlink_to(base)
        apptainer.build(sandbox.root, base.name, folder, log, "--sandbox")
        (folder / CONTEXT[1:]).mkdir(parents=True)
        (folder / "tmp").chmod(0o1777)
        (folder / "tmp/.apt.conf").write_text('APT::Sandbox::User "root";\n')  # there may be no other user to be
        _add_mount_points(sandbox.root)
        yield sandbox


def _add_mount_points(root: Path) -> None:
    """Add what a small base may lack, since Apptainer cannot make a mount point in a writable image."""
    for name in (*MOUNT_POINTS, *MOUNTED_FILES):
        path = root / name
        if not os.path.lexists(path) and not path.parent.is_symlink():
            path.touch(0o644) if name in MOUNTED_FILES else path.mkdir(0o755)


def build_file(apptainer: Apptainer, recipe: Recipe, base: Path, file: Path) -> files.Record:
    """Build the recipe on that base as a SIF file. Later layers' wheels download while earlier ones build."""
    house = recipe.wheelhouse
    wheels = {one.name: house.fetch(one.name, one.pins, recipe.index) for one in recipe.layers if one.pins}
    with unpacked(apptainer, base, house.offline, house.log) as sandbox:
        for layer in recipe.layers:
            if layer.pins:
                wheels[layer.name]()
            sandbox.add(recipe.with_prerequisites(layer) if layer.name == LINKED else layer, recipe)
        return sandbox.pack(file)
