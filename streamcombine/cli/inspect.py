"""`streamcombine inspect`: describe a checkpoint without loading its state."""

import time
from datetime import timedelta
from pathlib import Path

import click

from streamcombine.cli.messages import printable, reporting
from streamcombine.cli.ranking import TableRow
from streamcombine.cli.table import TextTable
from streamcombine.core.instants import SECOND, to_datetime
from streamcombine.core.spec import BEGIN, END
from streamcombine.errors import CheckpointError
from streamcombine.plan.plan import as_shown
from streamcombine.state.checkpoints import Manifest, Saved, SourceMark, ViewMark, latest
from streamcombine.state.journal import Journal, segments_in


@click.command()
@click.argument("directory", metavar="DIR", type=Path)
def inspect(directory: Path) -> None:
    """Show the views, age, positions, journal and size of the checkpoint in DIR, and check for damage."""
    with reporting():
        saved = latest(directory)
        if saved is None:
            raise CheckpointError(f"there is no checkpoint in {directory}")
        with saved.reading() as file:
            for mark in saved.manifest.pieces:
                saved.frame(file, mark.offset)
        print("\n".join(description(saved, time.time())))


def _instant(micros: int) -> str:
    return {BEGIN: "none", END: "end of input"}.get(micros) or to_datetime(micros).isoformat(" ")


def _position(mark: SourceMark) -> str:
    if isinstance(mark.position, dict) and "read" in mark.position:
        read, followed = sum(map(len, mark.position["read"])), len(mark.position.get("followed", ()))
        return f"{read:,} files read, {followed:,} followed"
    return f"{mark.position!r} + {mark.skip}" if mark.skip else repr(mark.position)


def _fact_lines(facts: dict[str, str]) -> list[str]:
    return [printable(f"{name:<15}{value}") for name, value in facts.items()]


def _journal_facts(directory: Path, manifest: Manifest) -> dict[str, str]:
    facts = {}
    for source, segments in segments_in(directory).items():
        mark = manifest.sources.get(str(source))
        start = mark.position if mark and type(mark.position) is int else 0
        try:
            records = sum(len(write.records) for write in Journal(directory, source).read(start))
            size = sum(path.stat().st_size for path in segments.values())
        except FileNotFoundError:
            facts[f"journal {source}"] = "is being trimmed by a running job"
        else:
            facts[f"journal {source}"] = (
                f"{records:,} records to replay; {size:,} bytes in {len(segments)} files"
            )
    return facts


def _view_lines(name: str, view: ViewMark, manifest: Manifest) -> list[str]:
    facts = {"view": name} if name else {}
    facts |= {f"job {part}": as_shown(part, value) for part, value in view.job.items()}
    facts |= {
        "watermark": _instant(view.watermark),
        "results out": f"{view.results_out:,}",
        "sink position": f"{view.sink!r:.200}",
    }
    sources = {mark.split: (label, _position(mark)) for label, mark in manifest.sources.items()}
    rows: list[TableRow] = []
    for had in view.splits:
        label, position = (view.job["parent"], "") if "parent" in view.job else sources[had.split]
        rows.append(
            (label, had.records, had.late, had.rejected, had.filtered, _instant(had.watermark), position)
        )
    names = ["source", "records", "late", "rejected", "filtered", "watermark", "position"]
    return ["", *_fact_lines(facts), "", *TextTable(names).lines(rows)]


def description(saved: Saved, now: float) -> list[str]:
    manifest = saved.manifest
    age = timedelta(seconds=max(0, round(now - manifest.saved_at / SECOND)))
    is_finished = all(
        view.watermark == END and all(piece.rolled_up for piece in view.pieces)
        for view in manifest.views.values()
    )
    facts = {
        "checkpoint": f"{saved.path} (format {saved.format}, {manifest.serializer})",
        "size": f"{saved.size:,} bytes",
        "saved": _instant(manifest.saved_at),
        "age": str(age),
        "state": "finished" if is_finished else "unfinished",
        **_journal_facts(saved.path.parent, manifest),
    }
    if manifest.ids:
        duplicates = sum(mark.duplicates for mark in manifest.sources.values())
        facts["dedupe"] = f"by {manifest.ids.field}; {duplicates:,} duplicates dropped"
    views = (line for name, view in manifest.views.items() for line in _view_lines(name, view, manifest))
    return [*_fact_lines(facts), *views]
