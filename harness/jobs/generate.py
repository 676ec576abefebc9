"""`generate`: samples from a model, in a cell that has passed."""

import secrets
from collections import defaultdict
from typing import Any

from harness.builds.in_use import using_cache
from harness.domain.errors import InputError
from harness.domain.events import Event, Piece
from harness.domain.options import Options
from harness.domain.progress import Progress
from harness.domain.use import Generated, Sample, Sampling
from harness.inputs.models import TINY, find_model
from harness.jobs.gate import admit
from harness.jobs.session import Session
from harness.results.trained import read_record


@using_cache()
def generate(options: Options | None = None, *, progress: Progress | None = None, **settings: Any) -> Generated:
    """The settings are the command's flags, such as prompt="Once"; `samples` is -n."""
    options, progress, asked = options or Options(), progress or Progress(), Sampling.of(settings)
    if asked.model == TINY:
        raise InputError(
            "--model: `tiny` has learnt nothing yet.", "Train it, then give its --save-to folder as --model."
        )
    seed = secrets.randbelow(1 << 31) if asked.seed is None else asked.seed
    progress.starting("generate")
    model = find_model(asked.model, options.offline, progress)
    record = read_record(model.folder) if model.folder else None
    ticket = admit(options, "generate", asked.precision, progress)
    session = Session(ticket, ticket.cards[:1], asked.precision or "fp32", progress)
    for text in record.warnings if record else ():
        session.warn(f"From its training: {text}")
    pieces, most_pieces = defaultdict[int, list[str]](list), asked.max_new_tokens + 1

    def collect(event: Event) -> None:
        if isinstance(event, Piece) and event.sample < asked.samples and len(pieces[event.sample]) <= most_pieces:
            pieces[event.sample].append(event.text)
            progress.text(event.sample, event.text, event.is_over)

    session.run("generate", asked.model_copy(update={"seed": seed}), model, collect)
    return Generated(
        **dict(ticket.provenance(session.precision)),
        samples=[Sample(prompt=asked.prompt, text="".join(pieces[number])) for number in range(asked.samples)],
        seed=seed,
        warnings=session.warnings,
    )
