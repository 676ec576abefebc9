"""How a flag is declared and shown in --help, and the groups of flags that the commands take."""

import functools
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from harness.envs.runners import AUTO, runner_choices
from harness.vendors import AXES, Axis

Command = Callable[..., None]
PATH = click.Path(path_type=Path, readable=False)  # the command gives a better message for a bad path
MANY = "Over many machines"


def _only_value(ctx: click.Context, option: click.Parameter, values: tuple[object, ...]) -> object:
    first, *others = dict.fromkeys(values or [None])
    if others:
        raise click.UsageError(f"Option '{option.opts[0]}' takes one value, and was given {len(others) + 1}.", ctx)
    return first


class Flag(click.Option):
    """An option that belongs to a section of --help, and refuses a second value where click would keep the last."""

    def __init__(self, names: list[str], section: str = "Options", **settings: Any) -> None:
        if not settings.get("is_flag") and not settings.get("multiple"):
            default = {"default": [settings["default"]]} if "default" in settings else {}
            settings |= {"multiple": True, "callback": _only_value, **default}
        super().__init__(names, **settings)
        self.section = section

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        """Refuse another flag as the value: click would take it for one that was forgotten."""
        flags = {name for other in ctx.command.params if isinstance(other, Flag) for name in other.opts}
        if self.metavar != "TEXT" and flags.intersection(value if isinstance(value, list | tuple) else [value]):
            raise click.UsageError(f"Option '{self.opts[0]}' requires an argument.", ctx)
        return super().type_cast_value(ctx, value)


class Sectioned(click.Command):
    """A command whose --help groups its flags by section."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for one in self.get_params(ctx):
            if isinstance(one, click.Option) and (row := one.get_help_record(ctx)):
                sections.setdefault(getattr(one, "section", "Options"), []).append(row)
        for section, rows in sections.items():
            with formatter.section(section):
                formatter.write_dl(rows)


def flag(names: str, text: str, metavar: str | None = None, **settings: Any) -> Callable[[Command], Command]:
    """Return a decorator that adds a flag. One without a `metavar` is a switch."""
    kind: dict[str, Any] = {"metavar": metavar} if metavar else {"is_flag": True}
    option = Flag(names.split(), help=text, **kind, **settings)

    def add(command: Command) -> Command:
        # click.option collects flags here too, but makes each anew for every command, which slows every start.
        vars(command).setdefault("__click_params__", []).append(option)
        return command

    return add


def together(*flags: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator that adds all these flags, in this order."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), reversed(flags), command)


_axis = functools.partial(flag, metavar="VERSION", multiple=True, section="Axes (repeatable; they replace the file's)")


def _axis_flag(axis: Axis) -> Callable[[Command], Command]:
    examples = f"{axis.example}, or {axis.word}" if axis.word not in (None, "", axis.example) else axis.example
    return _axis(f"--{axis.name}", f"The {axis.label} version, such as {examples}.")


JSON = flag("--json as_json", "Print one JSON document.")
SHARD = flag("--shard", "Only the Kth of N even parts of the cells.", "K/N", section=MANY)
REGISTRY = flag("--registry", "Pull the images that `push` has put here, in place of building.", "NAME", section=MANY)
ALWAYS_OFFLINE = flag("--offline", "", hidden=True, expose_value=False)
ONLY = flag("--only", "Only the cells whose id matches.", "GLOB", multiple=True)
SYSTEM = flag("--os", "The system that the cells are for.", "linux|windows|macos")
OFFLINE = flag("--offline", "Download nothing.")
SHARED = together(
    flag("--file -f", "The matrix file. Default: matrix.yaml, if it exists.", "FILE", type=PATH),
    ONLY,
    SYSTEM,
    flag("--runner", f"Where cells run: {AUTO} (the default), {', '.join(runner_choices()[1:])}.", "NAME"),
    flag("--profile", "What to check with: standard (the default; GPT-2 124M) or quick (a small model).", "NAME"),
    flag("--base-image", "The base image: any glibc image with Python.", "IMAGE"),
    flag("--project", "Install this project in each cell, such as . or .[test] or requirements.txt.", "DIR"),
    OFFLINE,
    flag("--locked", "Refuse a matrix.lock that is missing or stale."),
    flag("--force", "Try incompatible cells too."),
    flag("--out", "The folder of results and the report. Default: reports; for dockerfile, context.", "DIR", type=PATH),
    _axis("--device", "The device: cpu, auto or a card's name.", metavar="NAME"),
    *map(_axis_flag, AXES.values()),
    _axis("--vary", "A package's version, such as transformers=4.57.", metavar="NAME=VERSION"),
    _axis("--driver", "The driver that a GPU's cell is for, such as 535."),
)
# `check` takes the flags that describe a stack only to say why it has no use for them.
FOR_TARGETS = together(
    flag("--file -f", "A matrix whose devices, variables and checks apply. Default: none.", "FILE", type=PATH),
    ONLY,
    SYSTEM,
    flag(
        "--profile",
        "What to check with: quick (the default; a small model) or standard (GPT-2 124M).",
        "NAME",
        default="quick",
    ),
    OFFLINE,
    flag("--out", "The folder of results and the report. Default: reports.", "DIR", type=PATH),
    flag("--device", "The device: cpu, auto or a card's name. Default: each GPU, else the CPU.", "NAME", multiple=True),
    flag("--driver", "The driver that a GPU's cell is for, such as 535.", "VERSION", multiple=True),
    *(flag(name, "", hidden=True) for name in ("--force", "--locked")),
    *(flag(name, "", "NAME", hidden=True) for name in ("--runner", "--base-image", "--project")),
    *(flag(f"--{name}", "", "VERSION", multiple=True, hidden=True) for name in (*AXES, "vary")),
)


def _taking_options(command: Command) -> Command:
    """Pass the flags that are fields of Options to the command as one, its first argument."""

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        from harness.commands.options import Options

        given = {field.name: values.pop(field.name, None) for field in fields(Options)}
        command(Options(**{name: value for name, value in given.items() if value not in (None, ())}), **values)

    return wrapper


with_options = together(SHARED, _taking_options)
with_target_options = together(FOR_TARGETS, _taking_options)

# For `build`, `run`, `compare` and `bisect`

CI = "For CI"
PRUNE = flag("--prune", "Remove each image once its cells are done, to save disk.")
REPEAT = flag("--repeat", "Time each cell in this many fresh processes.", "N", type=int)
THRESHOLD = flag("--threshold", "The least slowdown or growth of memory that counts. Default: 5%.", "SHARE")
CI_FILES = together(
    flag("--junit", "Also write JUnit XML here.", "FILE", type=PATH, section=CI),
    flag("--summary", "Also write a Markdown summary here.", "FILE", type=PATH, section=CI),
)
BUILD_AND_RUN = together(
    PRUNE,
    flag("--resume", "Do only the cells that have no result yet, or ended in error."),
    flag("--strict", "Also exit 1 on partial, a cell not run, an unused override or an unexpected pass."),
    JSON,
    CI_FILES,
    SHARD,
    REGISTRY,
)
RUNNING = together(
    flag("--soak", "Also train under load this long, such as 10m.", "TIME"),
    flag("--try-fixes", "Retry a failed cell with the known remedies."),
    REPEAT,
    flag(
        "--against",
        "Time this output folder's stacks alternately with the new ones; exit 1 on a regression.",
        "BASE",
        type=PATH,
    ),
    flag("--budget", "The most time that --against may take over all cells, such as 20m. Default: 10m a cell.", "TIME"),
    THRESHOLD,
    BUILD_AND_RUN,
    flag("--jobs -j", "Run up to this many cells at once in a host, on separate cards.", "N", type=int, section=MANY),
    flag("--hosts", "Run on the engines that the matrix names under `hosts`.", section=MANY),
    flag("--slurm", "Submit a Slurm job for each cell.", section=MANY),
    flag("--kubernetes", "Run a Kubernetes Job for each cell, with the images in --registry.", section=MANY),
    flag("--every-node", "Run each cell on every card of every node that has its device.", section=MANY),
    flag("--nodes", "With --every-node, only these nodes, such as gpu[01-16],gpu20.", "LIST", section=MANY),
    flag("--node-names", "With --every-node, publish the nodes' real names in results and the site.", section=MANY),
)

# For `train`, `generate` and `exec`. A setting is None unless it is given, so finetune/settings.py has the defaults.

VERIFICATION = together(
    flag("--verify", "If no cell has a pass that still holds, run the checks first."),
    flag("--unverified", "Go ahead without a pass, and record that."),
    REGISTRY,
)


def _settings_in(section: str) -> Callable[..., Callable[[Command], Command]]:
    """Return a function that declares a flag of this section from its names, type, help and metavar."""
    return lambda names, kind, text, metavar="N": flag(names, text, metavar, type=kind, section=section)


_text = _settings_in("The text")
_length = _settings_in("How long")
_step = _settings_in("Each step")
_output = _settings_in("Along the way")
_sampling = _settings_in("Sampling")
MODELS = "gpt2 (the default), gpt2-medium, gpt2-large, gpt2-xl, distilgpt2, OWNER/NAME on the hub, or a folder"
PRECISIONS = "fp32|tf32|fp16|bf16"
TRAINING = together(
    flag("--model", f"{MODELS}; or tiny, a small model trained from scratch.", "NAME"),
    flag("--line-by-line", "Take each line as a text of its own.", default=None, section="The text"),
    _text("--column", str, "The column of a CSV or JSON Lines file. Default: text, or the only one.", "NAME"),
    _text("--encoding", str, "For files without a byte order mark, such as cp1252. Default: utf-8.", "NAME"),
    _text(
        "--held-out",
        float,
        "The share of the text kept back to evaluate on, from 1 to 32 sequences; 0 for none. Default: 0.05.",
        "SHARE",
    ),
    _length("--steps", int, "Stop at this step."),
    _length("--epochs", float, "Stop after this many passes over the text. Default, with no other limit: 3."),
    _length("--max-minutes", float, "Save and stop after this long. The same command resumes."),
    _step(
        "--batch-size",
        int,
        "Sequences in one pass, over all cards. Default: what fits, up to 8; 4 for pretrained weights on the CPU.",
    ),
    _step("--sequence-length", int, "Tokens in a sequence. Default: 1024 on a GPU (256 for tiny), 128 on the CPU."),
    _step("--accumulation", int, "Passes added up into one update. Default: 1."),
    _step("--learning-rate --lr", float, "AdamW's peak learning rate. Default: 5e-5; for tiny, 1e-3."),
    _step("--warm-up --warmup", int, "Steps until the rate peaks. Default: a tenth of the run, at most 100."),
    _step("--decay", str, "How the rate falls to a tenth of its peak. Default: cosine.", "cosine|linear|none"),
    _step("--weight-decay", float, "AdamW's weight decay. Default: 0.01."),
    _step("--clip", float, "The gradient's largest norm; 0 for no limit. Default: 1."),
    _step("--precision", str, "The precision to train in. Default: the one the cell was timed in.", PRECISIONS),
    _step("--seed", int, "The seed for new weights and the order of sequences. Default: 0."),
    _output("--save-every", int, "Steps between checkpoints. Default: one every ten minutes."),
    _output("--evaluate-every", int, "Steps between held-out losses. Default: a tenth of the run, from 10 to 500."),
    _output("--generate-every", int, "Steps between samples. Default: no samples."),
)
GENERATING = together(
    flag("--model", f"{MODELS}.", "NAME"),
    _sampling("--prompt", str, "The text to continue. Default: none.", "TEXT"),
    _sampling("-n --samples", int, "The number of samples. Default: 1."),
    _sampling("--batch-size", int, "Samples generated at once. Default: 8."),
    _sampling("--max-new-tokens", int, "The most tokens in a sample. Default: 100."),
    _sampling("--temperature", float, "Higher is more random; 0 is greedy. Default: 0.8."),
    _sampling("--top-k", int, "Draw only from the N likeliest tokens. Default: 0, which means all."),
    _sampling("--top-p", float, "Draw from the likeliest tokens that add up to this. Default: 0.95.", "SHARE"),
    _sampling("--seed", int, "The random seed. Default: a new one, which is shown."),
    _sampling("--precision", str, "The precision to generate in. Default: fp32.", PRECISIONS),
)
