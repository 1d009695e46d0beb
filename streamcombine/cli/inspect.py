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
from streamcombine.state.checkpoints import Saved, SourceMark, latest


@click.command()
@click.argument("directory", metavar="DIR", type=Path)
def inspect(directory: Path) -> None:
    """Show the job, age, positions, watermark and size of the checkpoint in DIR, and check it for damage."""
    with reporting():
        saved = latest(directory)
        if saved is None:
            raise CheckpointError(f"there is no checkpoint in {directory}")
        with saved.reading() as file:
            for mark in saved.manifest.view.pieces:
                saved.frame(file, mark.offset)
        print("\n".join(description(saved, time.time())))


def _instant(micros: int) -> str:
    return {BEGIN: "none", END: "end of input"}.get(micros) or to_datetime(micros).isoformat(" ")


def _source_row(name: str, mark: SourceMark) -> TableRow:
    position = f"{mark.position!r} + {mark.skip}" if mark.skip else repr(mark.position)
    if isinstance(mark.position, dict) and "read" in mark.position:
        read, followed = sum(map(len, mark.position["read"])), len(mark.position.get("followed", ()))
        position = f"{read:,} files read, {followed:,} followed"
    return name, mark.records, mark.late, mark.rejected, mark.filtered, _instant(mark.watermark), position


def description(saved: Saved, now: float) -> list[str]:
    manifest, view = saved.manifest, saved.manifest.view
    age = timedelta(seconds=max(0, round(now - manifest.saved_at / SECOND)))
    facts = {
        "checkpoint": f"{saved.path} (format {saved.format}, {manifest.serializer})",
        "size": f"{saved.size:,} bytes",
        "saved": _instant(manifest.saved_at),
        "age": str(age),
        "state": "finished" if view.watermark == END and not view.pieces else "unfinished",
        **{f"job {name}": as_shown(name, value) for name, value in view.job.items()},
        "watermark": _instant(view.watermark),
        "results out": f"{view.results_out:,}",
        "sink position": f"{view.sink!r:.200}",
    }
    names = ["source", "records", "late", "rejected", "filtered", "watermark", "position"]
    sources = TextTable(names).lines([_source_row(*source) for source in manifest.sources.items()])
    return [*(printable(f"{name:<15}{value}") for name, value in facts.items()), "", *sources]
