"""Draws the cases. The same seed gives the same cases on every device and torch."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..backends import dtype_of
from .cases import Case, Operation, evaluate, shape_of
from .operations import FAMILIES, OPERATIONS, TILED

# On and around the edges of tiles, vectors and grids, with GPT-2's own and some that fit nothing.
EDGES = [size + step for size in (2**power for power in range(3, 17)) for step in (-1, 0, 1)]
SIZES = sorted([1, 1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 12, 24, 48, 96, 100, 197, 320, 768, 1000, 3072, 50257, *EDGES])
WORK_PER_ELEMENT = 128  # a case may multiply this often for each element that it may hold
FEWEST_ELEMENTS = 2**10
# A large case passes the first of these powers of two that fits. The last serves small cards: its rows are still more
# than a grid of kernels holds.
LARGE_POWERS = (32, 31, 27)
TORCH = tuple(int(part) for part in torch.__version__.split(".")[:2])


@dataclass(frozen=True)
class Plan:
    """How much one precision of the sweep does."""

    rounds: int  # cases of each operation
    most_elements: int  # in one tensor
    seconds: float = math.inf  # after which a family stops: some libraries compile a kernel for each shape
    step: int = 1  # outside fp32, only every so many operations are tried


# By profile, and whether the device is a GPU. The seconds are ample, so that all usual hosts run the same cases.
PLANS = {
    ("quick", False): Plan(1, 2**10, step=4),
    ("standard", False): Plan(6, 2**16),
    ("quick", True): Plan(2, 2**16, seconds=1),
    ("standard", True): Plan(20, 2**20, seconds=3),
}


def _fits(operation: Operation, sizes: Mapping[str, Any], elements: int) -> bool:
    if evaluate(operation.largest, sizes) > elements:
        return False
    if any(math.prod(shape_of(operand, sizes)) > elements for operand in operation.operands.values()):
        return False
    return bool(math.prod(sizes[name] for name in operation.sizes) <= elements * WORK_PER_ELEMENT)


def _draw_sizes(operation: Operation, elements: int, chance: random.Random) -> dict[str, Any]:
    """Draw sizes, and cut them until they fit: either the largest, or any but one that so stays long."""
    sizes = {name: chance.choice(choices) for name, choices in operation.options.items()}
    places = {name: chance.randrange(len(SIZES)) for name in operation.sizes}
    spared = chance.choice(operation.sizes) if chance.random() < 0.5 else None
    while True:
        sizes.update({name: SIZES[place] for name, place in places.items()})
        above_one = [name for name in places if sizes[name] > 1]
        if not above_one or _fits(operation, sizes, elements):
            return sizes
        others = [name for name in above_one if name != spared]
        name = chance.choice(others) if spared and others else max(above_one, key=places.__getitem__)
        places[name] = chance.randrange(places[name] // 2, places[name])


def draw_case(operation: Operation, precision: str, elements: int, has_streams: bool, chance: random.Random) -> Case:
    sizes = _draw_sizes(operation, elements, chance)
    share_plain = chance.choice((1, 0.5, 0.5, 0))  # the fastest kernels want every operand plain
    layouts = {
        name: "plain" if chance.random() < share_plain else chance.choice(operand.layouts)
        for name, operand in operation.operands.items()
    }
    manner = chance.choice(["once"] * 6 + ["twice", "stream" if has_streams else "once"])
    return Case(operation, precision, sizes, layouts, chance.randrange(1000), manner)


def draw_cases(family: str, precision: str, plan: Plan, seed: str, has_streams: bool) -> Iterator[Case]:
    """Yield a case of each operation in turn. Each has its own generator, so a new operation changes no other."""
    step = 1 if precision == "fp32" else plan.step
    operations = [one for one in FAMILIES[family][::step] if one.since <= TORCH]
    for round_ in range(plan.rounds):
        for operation in operations:
            chance = random.Random(f"{seed} {operation.name} {precision} {round_}")
            elements = FEWEST_ELEMENTS * (plan.most_elements / FEWEST_ELEMENTS) ** (chance.random() ** 2)
            yield draw_case(operation, precision, int(elements), has_streams, chance)


def elements_of(case: Case, name: str = "") -> int:
    """Count the elements of a tiled operand, by default of the first."""
    operation = case.operation
    return math.prod(shape_of(operation.operands[name or operation.tiled[0]], case.sizes)) * case.tiles


def bytes_needed(case: Case) -> int:
    """Return the memory for a tiled case: its operands, its result, and one more such for a kernel's own use."""
    counts = [elements_of(case, name) for name in case.operation.tiled]
    return (sum(counts) + 2 * max(counts)) * torch.finfo(dtype_of(case.precision)).bits // 8


def large_cases(precision: str, room_bytes: float) -> Iterator[Case]:
    """Yield the largest case of each tiled operation that fits. One tile's reference serves for all."""
    for name, tiled, sizes in TILED:
        operation = replace(OPERATIONS[name], tiled=tiled)
        tile = Case(operation, precision, sizes, dict.fromkeys(operation.operands, "plain"), seed=0)
        for power in LARGE_POWERS if operation.since <= TORCH else ():
            case = replace(tile, tiles=math.ceil(1.01 * 2**power / elements_of(tile)))
            if bytes_needed(case) <= room_bytes:
                yield case
                break
