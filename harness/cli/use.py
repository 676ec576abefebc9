"""`train`, `generate` and `exec`. Imports wait until a command runs, which keeps --help quick."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import harness
from harness.cli.answers import print_json
from harness.cli.flags import JSON, PATH, REGISTRY, Command, flag, together, with_options
from harness.domain.options import Options

INTERRUPTED = 130
GATE = together(
    flag("--verify", "If no cell has passed as it is now, run the checks first."),
    flag("--unverified", "Go ahead without a pass, and record that."),
    REGISTRY,
)


def _flag(names: str, kind: type, section: str, text: str, metavar: str = "N") -> Callable[[Command], Command]:
    """None unless it is given."""
    return flag(names, text, metavar, type=kind, section=section)


TEXT, LENGTH, STEP, OUTPUT, SAMPLING = "The text", "How long", "Each step", "Along the way", "Sampling"
MODELS = "gpt2 (default), gpt2-medium, -large, -xl, OWNER/NAME on the hub, or a folder"
PRECISIONS = "fp32|tf32|fp16|bf16"
TRAINING = together(
    _flag("--model", str, "Options", f"{MODELS}; or tiny, from scratch.", "NAME"),
    flag("--line-by-line", "Each line is a text.", default=None, section=TEXT),
    _flag("--column", str, TEXT, "Of CSV or JSON Lines. Default: text, or the only one.", "NAME"),
    _flag("--encoding", str, TEXT, "Such as cp1252, where it cannot be told.", "NAME"),
    _flag("--held-out", float, TEXT, "The share kept back to judge by; 0 for none. Default: 0.05.", "SHARE"),
    _flag("--steps", int, LENGTH, "Stop at this step."),
    _flag("--epochs", float, LENGTH, "Stop after this many rounds of the text. With no limit at all: 3."),
    _flag("--max-minutes", float, LENGTH, "Save and stop after this long. The same command goes on."),
    _flag("--batch-size", int, STEP, "Sequences in one pass, over all cards. Default: what fits, up to 8."),
    _flag("--sequence-length", int, STEP, "Tokens in a sequence. Default: 1024 on a GPU, 128 on the CPU."),
    _flag("--accumulation", int, STEP, "Passes added up into one update. Default: 1."),
    _flag("--learning-rate --lr", float, STEP, "At its peak. Default: 5e-5; for tiny, 1e-3."),
    _flag("--warm-up --warmup", int, STEP, "Steps up to the peak. Default: a tenth, at most 100."),
    _flag("--decay", str, STEP, "Down to a tenth of the peak. Default: cosine.", "cosine|linear|none"),
    _flag("--weight-decay", float, STEP, "Default: 0.01."),
    _flag("--clip", float, STEP, "The gradient's largest norm; 0 for no limit. Default: 1."),
    _flag("--precision", str, STEP, "Default: the one that the cell was timed in.", PRECISIONS),
    _flag("--seed", int, STEP, "Default: 0."),
    _flag("--save-every", int, OUTPUT, "Steps between checkpoints. Default: ten minutes."),
    _flag("--evaluate-every", int, OUTPUT, "Steps between held-out losses. Default: a tenth, from 10 to 500."),
    _flag("--generate-every", int, OUTPUT, "Steps between samples. Default: none."),
)
GENERATING = together(
    _flag("--model", str, "Options", f"{MODELS}.", "NAME"),
    _flag("--prompt", str, SAMPLING, "The text to continue. Default: none.", "TEXT"),
    _flag("-n --samples", int, SAMPLING, "How many. Default: 1."),
    _flag("--batch-size", int, SAMPLING, "How many at once. Default: 8."),
    _flag("--max-new-tokens", int, SAMPLING, "Default: 100."),
    _flag("--temperature", float, SAMPLING, "0 is greedy. Default: 0.8."),
    _flag("--top-k", int, SAMPLING, "Only the likeliest N tokens. Default: 0, which is all."),
    _flag("--top-p", float, SAMPLING, "Only the likeliest tokens that add up to this. Default: 0.95.", "SHARE"),
    _flag("--seed", int, SAMPLING, "Default: a new one, which is shown."),
    _flag("--precision", str, SAMPLING, "Default: fp32.", PRECISIONS),
)


@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@flag("--save-to", "The model's folder. The same command resumes there.", "DIR", type=PATH, required=True)
@GATE
@JSON
@TRAINING
@with_options
def train(options: Options, files: tuple[Path, ...], save_to: Path, as_json: bool, **settings: Any) -> None:
    """Fine-tune GPT-2 on your text, in the fastest cell that has passed here.

    A FILE is text, CSV or JSON Lines.
    """
    from harness.cli.display import live_progress
    from harness.cli.outputs import show_training

    with live_progress() as progress:
        outcome = harness.train(files, save_to, options, progress=progress, **settings)
    if as_json:
        print_json(**outcome.model_dump(mode="json"))
    else:
        show_training(outcome)
    sys.exit(INTERRUPTED if outcome.ending == "interrupted" else 0)


@GATE
@JSON
@GENERATING
@with_options
def generate(options: Options, as_json: bool, **settings: Any) -> None:
    """Generate text, in the fastest cell that has passed here."""
    from harness.cli.display import Display
    from harness.cli.outputs import Streaming

    progress = Display() if as_json else Streaming(settings["prompt"] or "", settings["samples"] or 1)
    outcome = harness.generate(options, progress=progress, **settings)
    if as_json:
        print_json(**outcome.model_dump(mode="json"))
    elif settings["seed"] is None and settings["temperature"] != 0:
        progress.say(f"--seed {outcome.seed} gives this again.")


@click.argument("command", nargs=-1, required=True, metavar="[--] COMMAND...")
@GATE
@with_options
def execute(options: Options, command: tuple[str, ...]) -> None:
    """Run your own program in the fastest cell that has passed here, in the current folder.

    Flags after the program's name are its own.
    """
    from harness.cli.display import live_progress
    from harness.jobs.execute import admitted

    with live_progress() as progress:
        run = admitted(command, options, progress)
    sys.exit(run())
