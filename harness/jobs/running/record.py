"""Put one cell's verdict and circumstances together as a result."""

import os
import shlex
from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from harness.domain.cell import Cell, Selection
from harness.domain.credentials import public_env
from harness.domain.result import Result, StoredSettings
from harness.domain.workload import WORKLOAD
from harness.jobs.running.attempt import Attempt
from harness.results.pairing import Traits
from harness.results.privacy import Scrubber
from harness.runners.launch import Launch
from harness.runners.local import tuning

FROM_THE_MACHINE = ("findings", "libraries", "architectures", "inherited", "dockerfile")
FOR_READERS = ("note", "workaround", "reasons", "sample")


def stored_settings(cell: Cell) -> StoredSettings:
    public = {"env": public_env(cell.settings.env), "checks": [path.name for path in cell.settings.checks]}
    return StoredSettings.model_validate(Scrubber(cell).data(asdict(cell.settings) | public))


def changed_settings(result: Result, cell: Cell) -> list[str]:
    """A remedy from --try-fixes is in the result, though perhaps not yet in the matrix."""
    now, versions = stored_settings(cell), filter(None, (result.settings, result.settings_as_written))
    return min(([name for name, value in now if value != getattr(then, name)] for then in versions), key=len)


def has_other_checks(result: Result, cell: Cell) -> bool:
    try:
        return bool(result.checks_hash) and result.checks_hash != Launch(cell, (), None, None).checks_hash
    except OSError:  # a run will say what is wrong with the file
        return True


def traits_of(cell: Cell, is_idle: bool) -> Traits:
    device, labels = (cell.device.name, cell.device.count), (cell.mode, cell.name)
    return Traits(device, labels, cell.stack.versions, stored_settings(cell), is_idle)


def stored_selection(cell: Cell, selection: Selection) -> dict[str, Any]:
    others = [other.id for other in selection.beside(cell).left_out]
    only = [pattern.lower() for pattern in selection.only]
    return {"selected": bool(only), "only": only, "shard": selection.shard, "unselected": others}


def make_result(attempt: Attempt, reproduce: str, selection: Selection) -> Result:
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
        registry_tag=environment.recipe if environment else None,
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
        settings_as_written=stored_settings(attempt.as_written) if attempt.as_written else None,
        prediction=attempt.forecast.prediction,
        reasons=attempt.forecast.reasons,
        declared=cell.stack.versions,
        profile=with_model.profile if with_model else None,
        weights=("published" if with_model.weights else "seeded") if with_model else None,
        workload=WORKLOAD if launch else None,
        checks_hash=attempt.checks_hash,
        packages=dict(environment.packages) if environment else {},
        local_wheels=dict(environment.local_wheels) if environment else {},
        replaced_torch=environment.replaced_torch if environment else None,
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
        **stored_selection(cell, selection),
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
