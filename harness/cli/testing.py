"""`lock`, `build`, `run`, `compare`, `bisect` and `push`. Imports wait until a command runs, to keep --help quick."""

import sys
from pathlib import Path

import click

import harness
from harness.cli.answers import complain, print_json
from harness.cli.flags import ALWAYS_OFFLINE, JSON, MANY, PATH, REGISTRY, SHARD, flag, together, with_options
from harness.cli.use import INTERRUPTED
from harness.domain.errors import GpumatrixError
from harness.domain.options import Options

CI = "For CI"
PRUNE = flag("--prune", "Drop each image after its cells, to save disk.")
REPEAT = flag("--repeat", "Time each cell in this many fresh processes.", "N", type=int)
THRESHOLD = flag("--threshold", "The least slowdown or growth of memory that counts. Default: 5%.", "SHARE")
OUTLETS = together(
    flag("--junit", "Also write JUnit XML here.", "FILE", type=PATH, section=CI),
    flag("--summary", "Also write a Markdown summary here.", "FILE", type=PATH, section=CI),
)
TRYING = together(
    PRUNE,
    flag("--resume", "Only the cells that have no result yet, or ended in error."),
    flag("--strict", "Also exit 1 on partial, a cell not run, an unused override or an unexpected pass."),
    JSON,
    OUTLETS,
    SHARD,
    REGISTRY,
)


@flag("--upgrade", "Choose every version anew, also those already pinned.")
@JSON
@with_options
def lock(options: Options, upgrade: bool, as_json: bool) -> None:
    """Pin every wheel and base image in matrix.lock. Later builds follow it."""
    from harness.cli.display import live_progress

    with live_progress() as progress:
        path = harness.lock(options, upgrade=upgrade, progress=progress)
    if as_json:
        print_json(lock=str(path))
    else:
        print(f"Wrote {path}. Commit it beside the matrix.")


def _try_cells(
    on_device: bool, options: Options, strict: bool, junit: Path | None, summary: Path | None, as_json: bool
) -> None:
    from harness.cli.display import live_progress
    from harness.cli.table import show_results
    from harness.cli.text import Remarks
    from harness.cli.verdicts import show_gate
    from harness.jobs.outlets import Outlets
    from harness.jobs.run import drive, run_and_gate
    from harness.results.exit_codes import exit_code

    page, outlets = str(options.output_folder / "index.html"), Outlets(junit, summary, strict)
    outlets.check()
    try:
        with live_progress() as progress:
            if on_device:
                tried = run_and_gate(options, progress, outlets.follow)
            else:
                tried = drive("build", options, progress, listener=outlets.follow)
    except KeyboardInterrupt:
        if outlets.so_far:
            outlets.write(outlets.so_far(), Remarks())
        complain(GpumatrixError("Interrupted.", f"--resume goes on. What was measured is in {page}."), as_json)
        sys.exit(INTERRUPTED)
    results, gate = tried.results, tried.gate
    if as_json:
        compared = gate.model_dump(mode="json") if gate else {}
        print_json(cells=[result.model_dump(mode="json") for result in results], report=page, **compared)
    else:
        show_results(results, page)
    if gate:
        show_gate(gate, as_json)
    outlets.write(tried, progress)
    codes = {exit_code(results, strict, tried.is_shard), gate.exit_code(strict) if gate else 0}
    if strict and tried.unmet:
        for one in tried.unmet:
            progress.say(f"This fails --strict: {one.cause}")
        codes.add(1)
    sys.exit(min(codes - {0}, default=0))


@TRYING
@with_options
def build(options: Options, strict: bool, junit: Path | None, summary: Path | None, as_json: bool) -> None:
    """Build the images and check what they load. Needs no GPU."""
    _try_cells(False, options, strict, junit, summary, as_json)


@flag("--soak", "Also train under load this long, such as 10m.", "TIME")
@flag("--try-fixes", "Retry a failed cell with the known remedies.")
@REPEAT
@flag("--against", "Time this output folder's stacks in turn with the new ones, and gate on them.", "BASE", type=PATH)
@flag("--budget", "The most time for those turns, over all cells, such as 20m. Default: 10m a cell.", "TIME")
@THRESHOLD
@TRYING
@flag("--jobs -j", "Run up to this many cells at once in a host, on separate cards.", "N", type=int, section=MANY)
@flag("--hosts", "Run on the engines that the matrix names under `hosts`.", section=MANY)
@flag("--slurm", "Submit a Slurm job for each cell.", section=MANY)
@with_options
def run(options: Options, strict: bool, junit: Path | None, summary: Path | None, as_json: bool) -> None:
    """Build, check and benchmark the cells that this host has devices for."""
    _try_cells(True, options, strict, junit, summary, as_json)


@click.argument("base", type=PATH)
@click.argument("new", type=PATH)
@THRESHOLD
@flag("--only", "Only the cells whose id matches; the others may be missing.", "GLOB", multiple=True)
@flag("--strict", "Also exit 1 if nothing could be judged at the threshold.")
@ALWAYS_OFFLINE
@JSON
@OUTLETS
def compare(
    base: Path,
    new: Path,
    threshold: str | None,
    only: tuple[str, ...],
    strict: bool,
    junit: Path | None,
    summary: Path | None,
    as_json: bool,
) -> None:
    """Exit 1 if anything in the output folder NEW is worse than in BASE."""
    from harness.cli.text import Remarks
    from harness.cli.verdicts import show_gate
    from harness.domain.comparison import Outcome
    from harness.jobs.outlets import Outlets

    outlets = Outlets(junit, summary, strict)
    outlets.check()
    gate = harness.compare(base, new, threshold=threshold, only=only)
    if as_json:
        print_json(**gate.model_dump(mode="json"))
    show_gate(gate, as_json)
    outlets.write(Outcome([], gate=gate), Remarks())
    sys.exit(gate.exit_code(strict))


@click.argument("axis")
@click.argument("good")
@click.argument("bad")
@REPEAT
@THRESHOLD
@PRUNE
@JSON
@with_options
def bisect(options: Options, axis: str, good: str, bad: str, as_json: bool) -> None:
    """Find where a cell breaks or slows. AXIS is torch, cuda, cudnn or rocm; GOOD may be the newer version."""
    from harness.cli.display import live_progress
    from harness.cli.verdicts import show_boundary

    with live_progress() as progress:
        boundary = harness.bisect(axis, good, bad, options, progress=progress)
    if as_json:
        print_json(**boundary.model_dump(mode="json"))
    else:
        show_boundary(boundary)


@flag("--registry", "The repository, such as registry.example.org/team/gpumatrix.", "NAME", required=True)
@flag("--unverified", "Also the images that have not passed on their device, labelled so.")
@flag("--hosts", "From the engines that the matrix names under `hosts`.")
@JSON
@with_options
def push(options: Options, as_json: bool) -> None:
    """Publish the images that passed to a registry, labelled with their stack and evidence."""
    from harness.cli.display import live_progress

    with live_progress() as progress:
        pushed = harness.push(options, progress=progress)
    if as_json:
        print_json(images=[image.model_dump() for image in pushed])
    else:
        for image in pushed:
            print(f"{image.tag}{'' if image.verified else ' (UNVERIFIED)'}\n    docker pull {image.pull}")
