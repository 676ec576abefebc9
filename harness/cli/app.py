"""The commands. Imports wait until a command runs, which keeps --help quick."""

import atexit
import gc
import io
import signal
import sys
from pathlib import Path

import click

import harness
from harness.cli import testing, use
from harness.cli.answers import complain, print_json
from harness.cli.flags import ALWAYS_OFFLINE, JSON, PATH, SHARD, Sectioned, flag, with_options
from harness.domain.errors import GpumatrixError, HostError, InputError, StackError
from harness.domain.options import Options

EXIT_CODES = {InputError: 2, StackError: 1}


class Commands(click.Group):
    command_class = Sectioned

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not of the alphabet

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):  # click would cut the longer ones short
            formatter.write_dl([(name, command.get_short_help_str(200)) for name, command in self.commands.items()])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="gpumatrix", message="%(prog)s %(version)s")
def app() -> None:
    """Does this GPU, driver and software stack train and generate correctly, and how fast?"""


@app.command()
@ALWAYS_OFFLINE
@JSON
def doctor(as_json: bool) -> None:
    """Check this host, and say how to mend it. It only reads."""
    from harness.cli.advice import show_checkup

    checkup = harness.doctor()
    if as_json:
        print_json(**checkup.model_dump(mode="json"))
    else:
        show_checkup(checkup)
    sys.exit(int(any(problem.blocks for problem in checkup.findings)))


@app.command()
@flag("--file -f", "Where to write it. Default: matrix.yaml.", "FILE", type=PATH, default="matrix.yaml")
@ALWAYS_OFFLINE
@JSON
def init(file: Path, as_json: bool) -> None:
    """Write a matrix that suits this host. It never overwrites one."""
    written = harness.init(file)
    if as_json:
        print_json(file=str(written))
    else:
        print(f"Wrote {written}:\n\n{written.read_text(encoding='utf-8')}")


@app.command()
@click.argument("log", type=PATH)
@flag("--device", "The card that it ran on, or auto.", "NAME")
@flag("--driver", "The driver that it ran on.", "VERSION")
@flag("--os", "The system that it ran on.", "linux|windows")
@ALWAYS_OFFLINE
@JSON
def explain(log: Path, device: str | None, driver: str | None, os: str | None, as_json: bool) -> None:
    """Name the cause and the fix of a failure log. As LOG, - is standard input."""
    from harness.cli.advice import show_diagnosis
    from harness.jobs.explain import read_text

    diagnosis = harness.explain(read_text(log), device=device, driver=driver, os=os)
    if as_json:
        print_json(**diagnosis.model_dump(mode="json"))
    else:
        show_diagnosis(diagnosis)


@app.command()
@flag("--format form", "github: one line, for a job's `matrix`.", "text|github", type=click.Choice(["text", "github"]))
@JSON
@SHARD
@with_options
def plan(options: Options, form: str | None, as_json: bool) -> None:
    """List the cells with predictions. Needs no engine, network or GPU."""
    from harness.cli.advice import show_plan
    from harness.cli.text import Remarks

    cells = harness.plan(options, progress=Remarks())
    if form == "github":
        from harness.report.job_matrix import github_matrix

        print(github_matrix(cells, options.force, Remarks()))
    elif as_json:
        print_json(cells=[cell.model_dump(mode="json") for cell in cells])
    else:
        show_plan(cells)


for command in (testing.lock, testing.build, testing.run, testing.compare, testing.bisect):
    app.command()(command)


@app.command()
@click.argument("folders", nargs=-1, type=PATH)
@flag("--out", "Where the site goes. Default: reports.", "DIR", type=PATH, default="reports")
@flag("--update", "Also put the table between this Markdown file's two markers.", "FILE", type=PATH)
@flag("--site-url", "Where the site is published, for the links that --update writes.", "URL")
@ALWAYS_OFFLINE
@JSON
def report(folders: tuple[Path, ...], out: Path, update: Path | None, site_url: str | None, as_json: bool) -> None:
    """Render stored results as a site: those in FOLDERS, or else in --out."""
    from harness.cli.text import Remarks

    page = harness.render_report(out, folders=folders, update=update, site_url=site_url, progress=Remarks())
    if as_json:
        print_json(report=str(page))
    else:
        print(f"Report: {page}")


@app.command()
@JSON
@with_options
def dockerfile(options: Options, as_json: bool) -> None:
    """Export each image's context, for plain `docker build`."""
    from harness.cli.display import live_progress

    with live_progress() as progress:
        folders = [str(folder) for folder in harness.export_dockerfiles(options, progress=progress)]
    if as_json:
        print_json(contexts=folders)
    else:
        print(*folders, sep="\n")


app.command()(testing.push)
app.command()(use.train)
app.command()(use.generate)
app.command("exec", context_settings={"allow_interspersed_args": False})(use.execute)


@app.command()
@flag("--downloads", "Also the cached wheels, pins, weights and models.")
@flag("--dry-run", "Only list what would go.")
@flag("--hosts", "Clean the engines that the matrix names under `hosts`, and not this machine.")
@flag("--file -f", "That matrix. Default: matrix.yaml.", "FILE", type=PATH)
@JSON
def clean(downloads: bool, dry_run: bool, hosts: bool, file: Path | None, as_json: bool) -> None:
    """Remove the containers, images, volumes, environments and tokens that gpumatrix made. Results stay."""
    from harness.cli.display import live_progress

    if file and not hosts:
        raise InputError("-f names the matrix for --hosts, which is not given.", "Add --hosts, or leave out -f.")
    hosts_of = file or Path("matrix.yaml") if hosts else None
    with live_progress() as progress:
        removed = harness.clean(downloads=downloads, dry_run=dry_run, hosts_of=hosts_of, progress=progress)
    if as_json:
        print_json(removed=removed, dry_run=dry_run)
    else:
        print(
            "\n".join(f"{'Would remove' if dry_run else 'Removed'} {item}" for item in removed) or "Nothing to remove."
        )


@app.command()
def schema() -> None:
    """Print the JSON Schema of a matrix, for editors."""
    from harness.matrix.json_schema import json_schema

    print_json(**json_schema())


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # nor is there any use in collecting on the way out
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe would get Windows' code page, which cannot hold every sample or quoted log.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    # Stop as on Ctrl-C, so that containers are removed. Under nohup, a hang-up stays ignored.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        sys.exit(app(prog_name="gpumatrix", standalone_mode=False, windows_expand_args=False))  # --only takes a glob
    except click.exceptions.NoArgsIsHelpError as help_text:
        help_text.show()
        sys.exit(EXIT_CODES[InputError])
    except (click.Abort, KeyboardInterrupt):
        sys.exit(use.INTERRUPTED)
    except click.UsageError as mistake:
        command = f"gpumatrix {sys.argv[1]}" if sys.argv[1] in app.commands else "gpumatrix"
        error: GpumatrixError = InputError(mistake.format_message(), f"`{command} --help` lists what it takes.")
    except GpumatrixError as raised:
        error = raised
    except OSError as raised:
        error = HostError(str(raised), "Check the path and the disk.")
    complain(error, "--json" in sys.argv and sys.argv[1] != "exec")  # there it is the user's program's
    sys.exit(EXIT_CODES.get(type(error), 3))
