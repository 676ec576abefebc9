"""Adds a run's results to a folder, each marked as following those that are there."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from harness.domain.errors import HostError
from harness.domain.result import NOT_TRIED, Result
from harness.results.store import (
    ID_IN_NAME,
    Stored,
    Unreadable,
    cell_and_time,
    new_path,
    read_result,
    results_folder,
    write_result,
)


class Recorder:
    def __init__(self, folder: Path, spare: Path) -> None:
        self.folder, self.spare, self.mutex = folder, spare, threading.Lock()
        self.files: dict[str, dict[Path, datetime]] = {}  # by cell, with the time in the name
        for path in folder.rglob("*.json"):
            self._note(path)

    def _note(self, path: Path) -> None:
        if named := cell_and_time(path):
            self.files.setdefault(named[0], {})[path] = named[1]

    def _earlier(self, result: Result, draft: Stored | None) -> list[datetime]:
        """The cell's newest result, and all that a wrong clock has dated after this one."""
        files, times = dict(self.files.get(result.id[:ID_IN_NAME], {})), set[datetime]()
        if draft:
            files.pop(draft.path, None)
        cutoff = min([result.time, max(files.values(), default=result.time)])
        for path in (path for path, time in files.items() if time >= cutoff):
            try:
                times.add(read_result(path).time)
            except Unreadable:
                times.add(files[path])
        return sorted(times)

    def add(self, result: Result, log: str, draft: Stored | None = None) -> Stored:
        """`draft` is what was stored of the same attempt while it was unfinished. It goes."""
        with self.mutex:
            result = result.model_copy(update={"follows": self._earlier(result, draft)})
            path = new_path(self.folder, result)
            try:
                write_result(path, result, log)
            except HostError:
                if result.status not in ("pass", *NOT_TRIED):
                    self._mark_as_lost(path)
                    self._note(path)
                raise
            self._note(path)
            if draft:
                del self.files[draft.result.id[:ID_IN_NAME]][draft.path]
                for file in (draft.path, draft.path.with_suffix(".log")):
                    file.unlink(missing_ok=True)
        return Stored(result, path)

    def _mark_as_lost(self, path: Path) -> None:
        """An empty file reads as a damaged result, so no earlier pass is trusted. Renaming one takes no room."""
        with suppress(OSError):
            self.spare.rename(path)
        with suppress(OSError):  # another thread has had the spare
            path.touch()


@contextmanager
def recording(out: Path) -> Iterator[Recorder]:
    folder = results_folder(out)
    spare = folder / f".{uuid.uuid4().hex}.part"
    try:
        spare.touch()
    except OSError as error:
        raise HostError(
            f"Cannot write to {folder}: {error.strerror}.", "Free some space, or use another --out."
        ) from error
    try:
        yield Recorder(folder, spare)
    finally:
        spare.unlink(missing_ok=True)
