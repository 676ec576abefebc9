"""`init`: a short matrix for this host."""

from collections import Counter
from pathlib import Path

from harness.advice.checkup.software import best_for
from harness.advice.nearest import Route
from harness.advice.rules.amd import NOT_RUN
from harness.advice.snippets import flow, route_keys
from harness.catalog.cards import canonical_name
from harness.domain.errors import HostError, InputError
from harness.domain.host import Card
from harness.matrix.load import DEFAULT_FILE
from harness.vendors import find_cards

HEADER = """\
# `gpumatrix plan` lists these cells with predictions, and `gpumatrix run` tests them.
# Any version may be a list, such as `torch: [2.12, 2.13]`: each makes a further cell.
include:
  - device: cpu  # with the newest torch that this host can fetch
"""
NO_GPU = """\
  # No GPU was found; if there is one, `gpumatrix doctor` says why. Any card can be planned and built from here:
  # - {device: RTX 4090, torch: 2.13.0, cuda: [12.6, 13.0]}
"""


def init(file: Path | str = DEFAULT_FILE) -> Path:
    """Write a matrix with the best predicted stack for each device here. An existing file is left alone."""
    file, text = Path(file), _matrix(find_cards())
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except (FileExistsError, IsADirectoryError):
        raise InputError(f"{file} exists, and was left as it is.", "Name another file with -f, or remove it.") from None
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"There is no folder {file.parent}.", "Make it, or name another file with -f.") from None
    except OSError as error:
        raise HostError(f"Cannot write {file}: {error.strerror}.", "Name another file with -f.") from error
    return file


def _matrix(cards: list[Card]) -> str:
    gpus = [card for card in cards if card.vendor != "cpu"]
    wanted = [card for card in gpus if not card.integrated] or gpus
    counts = Counter(canonical_name(card.name) for card in wanted if not card.instance_of)
    text = HEADER
    for name, card in {canonical_name(card.name): card for card in wanted}.items():
        text += _entry(name, card)
        if counts[name] > 1:
            text += f"    # count: {counts[name]}  # to test them together\n"
    text += "".join(f"  # Left out: the integrated GPU {card.name}.\n" for card in gpus if card not in wanted)
    return text + NO_GPU * (not gpus)


def _entry(name: str, card: Card) -> str:
    known = ", ".join(filter(None, (card.architecture, card.driver and f"driver {card.driver}")))
    lines = [f"  - device: {flow(name)}" + f"  # {known}" * bool(known)]
    if card.vendor == "musa":
        lines.append("    # base: IMAGE  # Moore Threads' torch_musa image for this card; or use --runner current")
    else:
        route = best_for(card)[0]
        keys = {key: value for key, value in route_keys(route).items() if key != "python"}
        lines += [f"    # {_outlook(route)}", *(f"    {key}: {flow(value)}" for key, value in keys.items())]
    return "".join(f"{line}\n" for line in lines)


def _outlook(route: Route) -> str:
    if route.should_work:
        return "The newest stack that is predicted to work." + f" {NOT_RUN}" * bool(route.index)
    return "No stack is known to work: `gpumatrix plan` says why."
