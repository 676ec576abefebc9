"""`--shard K/N`: a split of the cells that needs no word between the machines."""

from collections.abc import Sequence
from dataclasses import replace

from harness.domain.cell import ANY_DEVICE, Cell, Device


def _deal(cells: Sequence[Cell], loads: list[int]) -> dict[str, int]:
    """Each cell's shard. They level `loads`, and an image is split only if no shard has room for all of it."""
    room, images, dealt = [0] * len(loads), dict[tuple[object, ...], list[Cell]](), dict[str, int]()
    lightest = sorted(range(len(loads)), key=loads.__getitem__)
    for number, cell in enumerate(sorted(cells, key=lambda cell: (cell.stack.torch, cell.stack.id, cell.id))):
        room[lightest[number % len(loads)]] += 1
        images.setdefault(cell.image_key, []).append(cell)

    def give(group: Sequence[Cell], shard: int) -> None:
        room[shard] -= len(group)
        loads[shard] += len(group)
        dealt.update(dict.fromkeys((cell.id for cell in group), shard))

    too_large = []
    for group in sorted(images.values(), key=lambda group: -len(group)):
        if (shard := next((shard for shard, free in enumerate(room) if free >= len(group)), None)) is None:
            too_large.append(group)
        else:
            give(group, shard)
    for group in too_large:
        while group:
            shard, size = room.index(max(room)), max(room)
            give(group[:size], shard)
            group = group[size:]
    return dealt


def _as_written(cell: Cell, device: Device) -> tuple[object, ...]:
    """Where no toolkit is named, the host's driver decides a cell's stack and so its id."""
    return device, cell.asked[0], cell.mode, cell.name


def shards_of(cells: Sequence[Cell], anywhere: Sequence[Cell], count: int) -> tuple[dict[str, int], list[Cell]]:
    """Each cell's shard, from 1; and the cells that only this host has.

    `anywhere` is the same matrix on a host without cards. It is dealt first, so `auto` moves none of its cells.
    """
    loads = [0] * count
    common = _deal(anywhere, loads)
    written = {_as_written(cell, cell.device): common[cell.id] for cell in anywhere}

    def twin(cell: Cell) -> int | None:
        """`plan` and `build` say `any` where `run` takes the host's cards. The first of those stands for it."""
        shard = common.get(cell.id, written.get(_as_written(cell, cell.device)))
        return written.pop(_as_written(cell, replace(cell.device, name=ANY_DEVICE)), None) if shard is None else shard

    dealt = {cell.id: shard for cell in sorted(cells, key=lambda cell: cell.id) if (shard := twin(cell)) is not None}
    own = [cell for cell in cells if cell.id not in dealt]
    return {name: shard + 1 for name, shard in (dealt | _deal(own, loads)).items()}, own
