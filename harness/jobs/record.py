"""Put one cell's verdict and circumstances together as a result."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness.advice.prediction import Forecast
from harness.domain.cell import Cell
from harness.domain.credentials import public_env
from harness.domain.execution import Log
from harness.domain.host import Card
from harness.domain.options import Options
from harness.domain.result import Finding, Rerun, Result, Soak, StoredSettings, Witness
from harness.results.evidence import Facts
from harness.results.pairing import IDLE, Traits
from harness.results.privacy import Scrubber, host_id, is_masked, unmasked
from harness.results.verdict import Verdict
from harness.runners.local import tuning
from harness.runners.runner import Environment, Footprint, Launch, workload_hash

SELECTING = ("device", "python", "torch", "cuda", "cudnn", "rocm", "musa", "driver", "os", "base_image", "registry")
FROM_THE_MACHINE = ("findings", "libraries", "architectures", "inherited", "dockerfile")
FOR_READERS = ("note", "workaround", "reasons", "sample")


@dataclass(eq=False)
class Attempt:
    """What is known of a cell so far, so that a failure at any stage still has its circumstances."""

    planned: Cell
    cell: Cell  # as the runner took it
    forecast: Forecast
    log: Log
    host: str = field(default_factory=host_id)
    private_names: Sequence[str] = ()  # of the other hosts in its run
    jobs: int = 1
    verdict: Verdict = field(default_factory=lambda: Verdict("error"))
    is_over: bool = False  # it has its verdict
    stage: str = "build"
    cards: list[Card] = field(default_factory=list)
    runner: str | None = None
    footprint: Footprint = field(default_factory=Footprint)
    environment: Environment | None = None
    launch: Launch | None = None
    facts: Facts = field(default_factory=Facts)
    soak: Soak | None = None
    repeats: int = 0
    witness: Witness | None = None
    baseline: Sequence[Result] = ()  # the stored results of the cell that it stands against
    rerun: Rerun | None = None
    remarks: list[Finding] = field(default_factory=list)  # that do not bear on its status

    @property
    def scrubber(self) -> Scrubber:
        return Scrubber(self.cell, self.private_names)


def reproduce_command(
    command: str, options: Options, file: Path | None, cell_id: str | None, runner: str | None
) -> str:
    words = ["gpumatrix", command]
    if file:
        with suppress(ValueError):  # on another drive
            file = Path(os.path.relpath(file))
        words += ["-f", str(file)]
    for name in SELECTING:
        given = getattr(options, name) or []
        for value in [given] if isinstance(given, str) else given:
            words += [f"--{name.replace('_', '-')}", value]
    words += [word for pattern in ([cell_id] if cell_id else options.only) for word in ("--only", pattern)]
    if (runner or options.runner) != "auto":
        words += ["--runner", runner or options.runner]
    if options.profile != "standard":
        words += ["--profile", options.profile]
    if options.soak and command == "run":
        words += ["--soak", str(options.soak)]
    if options.repeat and command == "run":
        words += ["--repeat", str(options.repeat)]
    if options.try_fixes and command == "run":
        words.append("--try-fixes")
    return shlex.join(
        words + [f"--{name}" for name in ("hosts", "slurm", "offline", "force") if getattr(options, name)]
    )


def options_of(reproduce: str) -> Options:
    """The inverse of reproduce_command."""
    words, given = iter(list[str]()), dict[str, Any]()
    with suppress(ValueError):  # an edited result
        words = map(unmasked, shlex.split(reproduce)[2:])
    for word in words:
        name = "file" if word == "-f" else word.removeprefix("--").replace("-", "_")
        default = getattr(Options(), name, None)
        value = True if default is False else next(words, "")
        given[name] = [*given.get(name, ()), value] if default == () else value
    if is_masked(given.get("base_image", "")):  # the cache has been emptied, or it is another host's
        del given["base_image"]
    return Options(**{name: value for name, value in given.items() if hasattr(Options(), name)})


def stored_settings(cell: Cell) -> StoredSettings:
    public = {"env": public_env(cell.settings.env), "checks": [path.name for path in cell.settings.checks]}
    return StoredSettings.model_validate(Scrubber(cell).data(asdict(cell.settings) | public))


def traits_of(attempt: Attempt) -> Traits:
    cell, is_idle = attempt.cell, attempt.is_over and attempt.verdict.status in IDLE
    device, labels = (cell.device.name, cell.device.count), (cell.mode, cell.name)
    return Traits(device, labels, cell.stack.versions, stored_settings(cell), is_idle)


def selection(cell: Cell, unselected: Sequence[Cell] | None) -> dict[str, Any]:
    """`unselected` is None if the run took the whole matrix."""
    others = [other.id for other in unselected or () if other.device.name == cell.device.name]
    return {"selected": unselected is not None, "unselected": others}


def make_result(attempt: Attempt, reproduce: str, unselected: Sequence[Cell] | None = None) -> Result:
    cell, environment, launch = attempt.cell, attempt.environment, attempt.launch
    with_model = launch if launch and launch.profile else None
    base = environment.base if environment else None
    result = Result(
        id=cell.id,
        time=datetime.now(UTC),
        host=attempt.host,
        runner=attempt.runner,
        image=environment.image if environment else None,
        image_id=environment.id if environment else None,
        recipe=environment.recipe if environment else None,
        pull=environment.pull if environment else None,
        device=cell.device.name,
        vendor=cell.device.vendor,
        count=cell.device.count,
        price=cell.device.price,
        cards=[card.fingerprint for card in attempt.cards if card.vendor != "cpu"],
        declared_driver=cell.device.driver,
        driver=attempt.cards[0].driver if attempt.cards else None,
        mode=cell.mode,
        name=cell.name,
        note=cell.note,
        expect=cell.expect,
        workaround=cell.workaround,
        settings=stored_settings(cell),
        prediction=attempt.forecast.prediction,
        reasons=attempt.forecast.reasons,
        declared=cell.stack.versions,
        profile=with_model.profile if with_model else None,
        weights=("published" if with_model.weights else "seeded") if with_model else None,
        workload=workload_hash() if launch else None,
        packages=dict(environment.packages) if environment else {},
        dockerfile=attempt.footprint.dockerfile or (environment.dockerfile if environment else None),
        base_id=base.id if base else None,
        base_digest=base.digest if base else None,
        repeats=attempt.repeats,
        jobs=attempt.jobs,
        witness=attempt.witness if attempt.verdict.benchmarks else None,
        baseline=attempt.rerun,
        inherited=public_env(tuning(os.environ)) if launch and attempt.runner != "docker" else {},
        soak=attempt.soak,
        reproduce=reproduce,
        **vars(replace(attempt.verdict, findings=[*attempt.verdict.findings, *attempt.remarks])),
        **vars(attempt.facts),
        **selection(cell, unselected),
    )
    return _publishable(result, attempt.scrubber)


def _publishable(result: Result, scrubber: Scrubber) -> Result:
    def own(name: str | None) -> str | None:
        """Our checks' names are looked up, so they must survive a host called `batch`."""
        return scrubber.text(name) if name and ".py" in name else name

    data = result.model_dump()
    data |= {name: scrubber.data(data[name]) for name in FROM_THE_MACHINE}
    data |= {name: scrubber.data(data[name], keeps_links=True) for name in FOR_READERS}
    for check in data["checks"]:
        check |= {"name": own(check["name"]), "message": scrubber.text(check["message"])}
    for benchmark in (*data["benchmarks"], *(data["baseline"] or {}).get("benchmarks", ())):
        benchmark |= {name: scrubber.data(benchmark[name]) for name in ("fallbacks", "other_use")}
    words = pairwise(["", *shlex.split(result.reproduce)])  # it is read back, so only what names a place is touched
    reproduce = shlex.join(scrubber.text(word) if flag in ("-f", "--base-image") else word for flag, word in words)
    return Result.model_validate(data | {"stage": own(result.stage), "reproduce": reproduce})
