"""`report`: the stored results as one page."""

from pathlib import Path

from harness.domain.errors import InputError
from harness.domain.progress import Progress
from harness.results.store import load_all, write_atomically


def render_report(out: Path | str = "reports", *, progress: Progress | None = None) -> Path:
    """Render `out`/results to `out`/index.html, and return that path."""
    from harness.report.page import render_page  # pandas is slow to import

    out = Path(out)
    if not (out / "results").is_dir():
        raise InputError(f"There is no folder {out / 'results'}.", "Run `gpumatrix run` first, or give its --out.")
    write_atomically(out / "index.html", render_page(load_all(out, progress or Progress())))
    return out / "index.html"
