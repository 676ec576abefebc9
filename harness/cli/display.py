"""Live progress on standard error, and the closing tables on standard output."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from harness.cli.text import finding_text, mark
from harness.domain.credentials import without_credentials
from harness.domain.execution import printable
from harness.domain.progress import Progress
from harness.domain.result import PASSING, Benchmark, Result
from harness.report.wording import STATUSES, contradicts, rate, scaling, skips, soak_summary, timing_notes
from harness.results.privacy import unmasked

NOISY = 0.1
QUIET_SECONDS = 10  # between details in a plain log


class Patient(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit here, and a training run has yet to save."""
        self.quiet = True
        raise BrokenPipeError


def new_console(stderr: bool = False) -> Console:
    console = Patient(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.file.isatty():
        console.width = 1000  # never fold an id in a log
    return console


class Display(Progress):
    """One changing line on a terminal; a line per step elsewhere."""

    def __init__(self) -> None:
        self.console, self.spinner = new_console(stderr=True), Spinner("line")
        self.is_live = sys.stderr.isatty() and not self.console.is_dumb_terminal  # a CI system may force colour
        self.title, self.under_way, self.printed = "", "", 0.0

    def say(self, text: str) -> None:
        self.console.print(without_credentials(printable(text)), soft_wrap=True)

    def starting(self, title: str) -> None:
        self.title, self.under_way = title, ""
        self.spinner.update(text=Text(printable(title)))

    def doing(self, text: str) -> None:
        self.under_way, self.printed = text, 0.0
        self.detail("")

    def detail(self, text: str) -> None:
        line = printable(": ".join(part for part in (self.title, self.under_way, text) if part))
        if self.is_live:
            self.spinner.update(text=Text(line))
        elif time.monotonic() - self.printed > QUIET_SECONDS or not self.printed:
            self.printed = time.monotonic()
            self.say(line)

    def step(self, text: str, is_milestone: bool) -> None:
        self.title, self.under_way = "", text
        if is_milestone:
            self.printed = time.monotonic()
            self.say(text)
        self.detail("")

    def finished(self, result: Result) -> None:
        self.console.print(Text.assemble(printable(f"{self.title}: "), _status(result)), soft_wrap=True)


@contextmanager
def live_progress() -> Iterator[Progress]:
    display = Display()
    if display.is_live:
        with Live(display.spinner, console=display.console, transient=True, redirect_stdout=False):
            yield display
    else:
        yield display


def _status(result: Result) -> Text:
    expected = " (expected)" if result.is_excused else ""
    return Text(result.status + expected, STATUSES[result.status].colour)


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", justify="right" if heading.endswith("/s") else "left")
    return table


def _print_with_notes(table: Table, notes: dict[str, int], closing: str) -> None:
    console = new_console()
    console.print(table)
    console.print()
    for note, number in notes.items():
        console.print(printable(f"[{number}] {note}"), soft_wrap=True)
    console.print(printable(closing), soft_wrap=True)


def _speed(benchmark: Benchmark) -> str:
    share = f" ({benchmark.share_of_limit:.0%})" if benchmark.share_of_limit else ""
    return rate(benchmark.tokens_per_second) + share


def _more_figures(result: Result) -> list[str]:
    """Those that the table has no room for, on one line."""
    figures = []
    for one in result.benchmarks:
        if one.name == "generate" and one.first_token_seconds:
            figures.append(f"First token after {rate(1000 * one.first_token_seconds)} ms.")
        elif one.name == "generate-batch":
            figures.append(f"Generating a batch of {one.batch_size}: {_speed(one)} tokens/s.")
        elif one.name == "train" and one.compile_seconds:
            figures.append(f"Compiling took {one.compile_seconds:.0f} s.")
    return [" ".join(figures)] if figures else []


def show_results(results: Sequence[Result], report: str) -> None:
    speeds = ("train", "generate") if any(result.benchmarks for result in results) else ()
    table, notes = _table("Cell", "Status", *(f"{name}/s" for name in speeds), ""), dict[str, int]()
    for result in results:
        rates = {benchmark.name: _speed(benchmark) for benchmark in result.benchmarks}
        texts = [unmasked(finding_text(finding)) for finding in result.findings]
        if contradicts(result):
            texts.append(f"The prediction was {result.prediction}, and the run outranks it: {result.reasons[0]}")
        if result.status == "built":
            texts.append("Loaded " + ", ".join(f"{name} {version}" for name, version in result.loaded.items()) + ".")
        if result.status in (*PASSING, "built"):
            texts += skips(result) + [scaling(each) for each in result.benchmarks if each.scaling_efficiency]
        texts += ["Soak: " + " ".join(soak_summary(result.soak))] if result.soak else []
        texts += _more_figures(result) + timing_notes(result)
        if any(benchmark.spread > NOISY for benchmark in result.benchmarks):
            texts.append(f"The timed rounds differ by over {NOISY:.0%}: something else may be using the machine.")
        if result.benchmarks and result.weights == "seeded":
            small = " Its model is too small to come near the device's limit." * (result.profile == "quick")
            texts.append(f"The {result.profile} profile, with seeded weights.{small}")
        table.add_row(
            printable(result.id), _status(result), *(rates.get(name, "") for name in speeds), mark(notes, texts)
        )
    units = "Speeds are in tokens per second, and as shares of the device's own limit. " if speeds else ""
    _print_with_notes(table, notes, f"{units}Report: {report}")
