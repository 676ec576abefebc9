"""`doctor`: check this host, and say how to mend it. It only reads."""

import os
import platform
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.advice.checkup import drivers, software
from harness.builds.cache import cache_root
from harness.builds.linking import Site
from harness.builds.prerequisites import expected, lacking_here, required
from harness.builds.uv import THIS_PYTHON
from harness.catalog.cards import architecture_of
from harness.domain.checkup import Checkup, EngineFacts, FoundDevice, InstalledTorch, Problem
from harness.domain.host import Card
from harness.runners.docker.survey import survey
from harness.runners.installed import users_python
from harness.vendors import MAKERS, VENDORS
from harness.vendors.bus import adapters, is_wsl


def doctor() -> Checkup:
    """The cards, drivers, engine, permissions, disk and installed torch, and what is wrong with them."""
    cards = [card for name, vendor in VENDORS.items() if name != "cpu" for card in vendor.listed()]
    plugged, engine, (python, torch) = adapters(MAKERS), survey(), users_python()
    free = _free_gigabytes(cache_root(), None if engine.is_desktop else engine.folder)
    problems = [
        *drivers.missing_drivers(cards, plugged),
        *drivers.permissions(cards),
        *drivers.unusable_mig(cards),
        *drivers.surroundings(cards),
        *software.without_a_stack(cards),
        *software.engine(engine, cards),
        *software.interpreter(python),
        *(software.installed_torch(*torch, cards) if torch else ()),
        *_prerequisites(cards, engine, torch[0] if torch else None),
        *software.disk(free, cards),
    ]
    devices = [FoundDevice(name="cpu", vendor="cpu"), *(_described(card, problems) for card in cards)]
    devices += [
        FoundDevice(name=adapter.name, vendor=adapter.vendor, usable=False)
        for adapter in plugged
        if all(card.vendor != adapter.vendor for card in cards) or any(one.device == adapter.name for one in problems)
    ]
    return Checkup(
        system=f"{platform.system()} {platform.release()}{' (WSL2)' * is_wsl()}, {platform.machine()}",
        devices=devices,
        engine=engine,
        device_files=drivers.device_files(cards),
        free_gigabytes=free,
        python=python,
        torch=torch[0] if torch else None,
        findings=sorted(dict.fromkeys(problems), key=lambda problem: not problem.blocks),
    )


def _prerequisites(cards: Sequence[Card], engine: EngineFacts, torch: InstalledTorch | None) -> Iterator[Problem]:
    """Libraries and compilers. They block nothing, since an image brings its own and an older torch needs fewer."""
    if torch:
        needs = required(Site(Path(torch.site), platform.machine(), runs_here=True), torch.python, ["torch"])
        if error := lacking_here(needs, torch.interpreter, os.environ):
            yield Problem(cause=f"{error.cause} That holds back the installed torch {torch.version}.", fix=error.fix)
    for card in cards:
        if not engine.version or (card.vendor == "amd" and is_wsl()):  # its cells run outside a container
            stack = replace(software.best_for(card)[0].stack, python=THIS_PYTHON)
            if error := lacking_here(expected(stack, ["triton"]), sys.executable, os.environ):
                cause = f"{error.cause} That holds back torch {stack.torch} on --runner venv."
                yield Problem(cause=cause, fix=error.fix, vendor=card.vendor)


def _described(card: Card, problems: list[Problem]) -> FoundDevice:
    route = software.best_for(card)[0]
    own = [problem for problem in problems if problem.vendor == card.vendor and problem.device in (None, card.name)]
    return FoundDevice(
        name=card.name,
        vendor=card.vendor,
        architecture=card.architecture or architecture_of(card.name),
        driver=card.driver,
        integrated=card.integrated,
        usable=not route.score[0] and not any(problem.blocks for problem in own),
        stack=str(route) if route.should_work else None,
    )


def _free_gigabytes(cache: Path, engine_folder: str | None) -> dict[str, float]:
    """One figure for each disk. The cache's folder need not exist yet; the engine's may be on another machine."""
    free: dict[int, tuple[str, float]] = {}
    for folder, candidates in (
        (cache, (cache, *cache.parents)),
        (engine_folder, [Path(engine_folder)] if engine_folder else []),
    ):
        for path in candidates:
            with suppress(OSError):
                free.setdefault(path.stat().st_dev, (str(folder), round(shutil.disk_usage(path).free / 1e9, 1)))
                break
    return dict(free.values())
