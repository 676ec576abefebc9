"""Each package that the user named works here. This needs neither torch nor a device."""

from __future__ import annotations

import re

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ..distributions import installed, named, with_dependencies
from ..importing import NOT_LINKED, ON_A_CARD, import_alone
from ..job import Job
from ..native import DRIVERS, Linker
from ..recorder import Recorder

MOST_FILES = 2  # in a message
NO_CARD = re.compile(
    rf"((?:{'|'.join(DRIVERS.values())})[.\d]*): cannot open"
    r"|no NVIDIA driver|No \w+ GPUs are available|driver version is insufficient|no \w+-capable device"
    r"|0 active drivers|You need a GPU|only works on NVIDIA"
)


@pytest.mark.check("package")
def test_it_imports_and_its_libraries_resolve(package: str, job: Job, recorder: Recorder) -> None:
    requirements = named(job.packages)[package]
    if not requirements:
        pytest.skip("its marker leaves it out here")
    if package not in installed():
        pytest.fail(f"{package} is not installed", pytrace=False)
    own = installed()[package]
    proof = ON_A_CARD.get(package, "") if job.backend and job.device_toolkit != "cpu" else ""
    reached = with_dependencies(requirements)
    # A package without modules may stand for one of its name that a dependency holds.
    held = [module for name in reached for module in installed()[name].modules if canonicalize_name(module) == package]
    imported = import_alone(own.modules or held, job.has_torch, recorder.journal.path.parent, proof)
    error = imported.error and imported.error.replace(f"{own.root}/", "")
    if (card := NO_CARD.search(error or "")) and job.device_toolkit == "cpu":  # no fault of the host's
        pytest.fail(f"{package} {own.found.version}: its import needs a GPU ({card[1] or 'its driver'})", pytrace=False)
    waits_for_a_card = card and not job.backend
    print("" if waits_for_a_card else imported.output)

    uses_torch = job.has_torch and (imported.took_torch or "torch" in reached)
    linker = Linker(job.device_toolkit, uses_torch, imported.mapped, None if job.has_torch else reached)
    # torch's own have their checks, and those that are named have this one.
    judged = with_dependencies([Requirement("torch")]) if job.has_torch else []
    # Further down lie the extras of others, such as Ray's CuPy under vLLM, which it may never use.
    direct = named(str(one) for wanted in requirements for one in own.requires(wanted.extras))
    used = [name for name in reached if name in direct or imported.mapped & {*installed()[name].libraries.values()}]
    others = [name for name in used if name not in judged and not named(job.packages).get(name)]
    unlinked = [*linker.faults(own, binds=True), *linker.built_for_nvidia(own)] if package not in judged else []
    unlinked += [fault for name in others for fault in linker.faults(installed()[name], binds=False)]

    faults = [error] if error and not waits_for_a_card else []
    faults += [] if faults and NOT_LINKED.search(faults[0]) else unlinked[:MOST_FILES]  # unless that names it already
    if faults:
        pytest.fail(f"{package} {own.found.version}: {'; '.join(faults)}", pytrace=False)
    if waits_for_a_card:
        pytest.skip(f"only a run on the card can import it: {error}")
