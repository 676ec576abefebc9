"""`report`: stored results as a site, and as a table in a README."""

from collections.abc import Sequence
from pathlib import Path

from harness.domain.errors import InputError
from harness.domain.progress import Progress


def render_report(
    out: Path | str = "reports",
    *,
    folders: Sequence[Path | str] = (),
    update: Path | str | None = None,
    site_url: str | None = None,
    progress: Progress | None = None,
) -> Path:
    """Render the results in `folders`, or else in `out`/results, as a site in `out`. Returns its first page."""
    from harness.report.site.folder import result_files
    from harness.report.site.ownership import refuse_foreign
    from harness.report.site.readme import Readme, link_start
    from harness.report.site.render import render_site

    out, progress, files = Path(out), progress or Progress(), dict[str, str]()
    if site_url is not None and not update:
        raise InputError(
            "--site-url is for the links that --update writes.", "Add --update README.md, or leave it out."
        )
    refuse_foreign(out, Path(update) if update else None)
    if not folders and not (out / "results").is_dir():
        fix = "Run `gpumatrix run` first, or name the folders that hold the results."
        raise InputError(f"There is no folder {out / 'results'}.", fix)
    if update:  # so that nothing is written before a mistake is found
        links, _ = link_start(Path(update), out, site_url), Readme.read(Path(update))
    for folder in [folders] if isinstance(folders, str | Path) else folders or [out / "results"]:
        files |= (found := result_files(Path(folder)))
        if folders and not found:
            progress.say(f"{folder} holds no results.")
    if folders and not files:
        raise InputError(
            "No folder holds a result, so the site was left as it is.", "Give the --out of a `run` or `build`."
        )
    entries = render_site(files, out, progress)
    if update:
        Readme.read(Path(update)).write(entries, links)
    return out / "index.html"
