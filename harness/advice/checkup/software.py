"""The engine, the disk and the installed torch, against the cards."""

from collections.abc import Iterator, Mapping, Sequence

from harness.advice.clues import newest_stack
from harness.advice.nearest import Route, best
from harness.advice.prediction import Circumstances, Forecast
from harness.advice.question import Weight
from harness.catalog.cards import canonical_name
from harness.catalog.signatures import signatures
from harness.catalog.torch_builds import needs_numpy_1
from harness.domain.cell import FROM_BASE, WHEEL_TOOLKITS, Cell, Device, Stack
from harness.domain.checkup import EngineFacts, InstalledTorch, Interpreter, Problem
from harness.domain.host import Card, this_system
from harness.domain.versions import parts
from harness.vendors import VENDORS
from harness.vendors.bus import is_wsl

# A GPU stack is held as wheels, and again as an image or environment.
NEEDED_GIGABYTES = {"cpu": 3, "gpu": 20, "amd": 40}


def _forecast(card: Card, stack: Stack, installed: Stack | None = None) -> Forecast:
    cell = Cell(Device(canonical_name(card.name), card.vendor), stack)
    return Circumstances(this_system(), [card], installed).predict(cell)


def best_for(card: Card) -> tuple[Route, Forecast]:
    """What a cell on this card gets when it names no versions."""
    toolkit = VENDORS[card.vendor].toolkit
    stack = Stack(FROM_BASE, FROM_BASE, toolkit, FROM_BASE) if toolkit == "musa" else newest_stack(toolkit)
    forecast = _forecast(card, stack)
    better = best(forecast.question) if toolkit in WHEEL_TOOLKITS else None
    return better or Route(stack, (int(forecast.weight == Weight.RULED_OUT), 0, int(forecast.weight > 0))), forecast


def without_a_stack(cards: Sequence[Card]) -> Iterator[Problem]:
    for card in cards:
        route, forecast = best_for(card)
        if route.score[0]:
            cause = f"No known stack suits {card.name} here. {forecast.finding.cause}"
            yield Problem(
                cause=cause, fix=forecast.fix, vendor=card.vendor, device=card.name, blocks=not card.integrated
            )


def engine(facts: EngineFacts, cards: Sequence[Card]) -> Iterator[Problem]:
    """`run` takes an engine that answers, so one that cannot pass a card stands in its way."""
    vendors = {card.vendor for card in cards if not card.integrated}
    if not facts.version:
        if "ermission denied" in (facts.trouble or ""):
            fix = "Run `sudo usermod -aG docker $USER` and log in again. Until then, gpumatrix uses --runner venv."
            yield Problem(cause="This user may not talk to the Docker engine.", fix=fix)
        return
    if "nvidia" in vendors and ("nvidia" not in facts.gpu_runtimes or "/snap/" in (facts.folder or "")):
        known = next(signature for signature in signatures() if signature.id == "no-container-toolkit")
        cause = "Docker cannot use the NVIDIA Container Toolkit, so it cannot pass the card to a container."
        yield Problem(cause=cause, fix=known.fix, source=known.source, vendor="nvidia", blocks=True)
    if "musa" in vendors and "musa" not in facts.gpu_runtimes:
        fix = "Install Moore Threads' container toolkit, which adds it, then `sudo systemctl restart docker`."
        yield Problem(cause="Docker has no runtime called mthreads.", fix=fix, vendor="musa", blocks=True)
    if "amd" in vendors and (is_wsl() or this_system() == "windows" or facts.is_desktop):
        cause = "Docker under Windows, WSL2 or Docker Desktop has no /dev/kfd, so it cannot pass the AMD card."
        yield Problem(cause=cause, fix="Use `gpumatrix run --runner venv`.", vendor="amd")


def disk(free: Mapping[str, float], cards: Sequence[Card]) -> Iterator[Problem]:
    has_radeon = any(card.vendor == "amd" and not card.integrated for card in cards)
    needed = NEEDED_GIGABYTES["amd" if has_radeon else "gpu" if cards else "cpu"]
    for folder, gigabytes in free.items():
        if gigabytes < needed:
            fix = "Run `gpumatrix clean --downloads`, or set GPUMATRIX_CACHE to a folder on a larger disk."
            yield Problem(cause=f"{folder} has {gigabytes:g} GB free, and one stack can take {needed}.", fix=fix)


def interpreter(python: Interpreter) -> Iterator[Problem]:
    if not python.version:
        cause = f"{python.path} does not answer as a Python 3, so its torch was not looked at."
        yield Problem(cause=cause, fix="Activate the environment that you work in, and run `gpumatrix doctor` again.")


def installed_torch(torch: InstalledTorch, stack: Stack, cards: Sequence[Card]) -> Iterator[Problem]:
    """It blocks nothing: a cell in an image or a venv has a torch of its own."""
    pip = f"{torch.interpreter} -m " if " " not in torch.interpreter else f'"{torch.interpreter}" -m '
    if needs_numpy_1(torch.version) and parts(torch.numpy or "") >= (2,):
        cause = f"The installed torch {torch.version} cannot exchange arrays with NumPy {torch.numpy}."
        yield Problem(cause=cause, fix=f'Run `{pip}pip install "numpy<2"`.')
    wanted = [card for card in cards if not card.integrated] or list(cards)
    own = [card for card in wanted if VENDORS[card.vendor].toolkit == stack.toolkit]
    for card in {card.name: card for card in own or wanted}.values():
        forecast = _forecast(card, stack, stack)
        if not forecast.is_bad:
            continue
        fix, route = forecast.fix, forecast.route
        if route and route.stack != stack:
            fix = f"Run `{pip}{route.pip_command}`" + (f", and set {route.workaround}." if route.workaround else ".")
            fix += route.caveats(forecast.question)
        cause = f"The installed torch {torch.version} does not suit {card.name}. {forecast.finding.cause}"
        yield Problem(cause=cause, fix=fix, vendor=card.vendor, device=card.name)
