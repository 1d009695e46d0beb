"""Races streamcombine against hand-written loops and other engines, and checks every answer.

The exit status is 1 if a contender failed or gave a wrong answer. A missed target or a missing peer is only
reported. To install the peers: pip install --group peers
"""

import argparse
import json
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

from . import chart, tables
from .model import Workload
from .report import Json, all_answers_right, describe_setting, summarize
from .runner import Settings, measure
from .workloads import all_workloads


def build_parser(peers: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="WORKLOAD", help="names or globs such as 'arrow-*' (default: all)")
    add("--list", action="store_true", help="list the workloads and run nothing")
    add(
        "--peers",
        type=lambda text: [] if text == "none" else text.split(","),
        help=f"'none', or some of {','.join(peers)} (default: all)",
    )
    add("--repeats", type=int, help="runs of each contender (default: 5; 2 if slow, more if close)")
    add("--scale", type=float, default=1.0, help="multiplies the size of every input (default: 1)")
    add(
        "--memory",
        action=argparse.BooleanOptionalAction,
        help="measure peak memory, in one more process per contender (default: where the state is large)",
    )
    add("--json", type=Path, metavar="FILE", help="save the report with every sample")
    add("--markdown", type=Path, metavar="FILE", help="save the tables as Markdown")
    add("--chart", type=Path, metavar="FILE", help="save an SVG chart of the rates")
    add("--load", type=Path, metavar="FILE", help="take the report from a saved --json and run nothing")
    return parser


def find_mistake(options: argparse.Namespace, names: Sequence[str], peers: Sequence[str]) -> str | None:
    """Looks before anything runs, so that minutes of measuring are not lost to a slip."""
    for pattern in options.patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            return f"no workload matches {pattern!r}; --list shows them"
    for peer in options.peers or ():
        if peer not in peers:
            return f"{peer!r} is not a peer; choose from {', '.join(peers)}"
    if not options.scale > 0 or (options.repeats is not None and options.repeats < 1):
        return "--scale and --repeats must be positive"
    for path in (options.json, options.markdown, options.chart):
        if path and not path.parent.is_dir():
            return f"there is no directory {path.parent}"
    if options.load and not options.load.is_file():
        return f"there is no file {options.load}"
    if options.chart and find_spec("matplotlib") is None:
        return "--chart needs matplotlib"
    return None


def run(workloads: Sequence[Workload], settings: Settings) -> Json:
    report: Json = {"setting": describe_setting(workloads, settings.scale), "workloads": []}
    print(tables.setting_line(report["setting"]), end="\n\n", flush=True)
    for workload in workloads:
        report["workloads"].append(summarize(workload, measure(workload, settings)))
        print(tables.workload_text(report["workloads"][-1]), end="\n\n", flush=True)
    return report


def main(arguments: Sequence[str] | None = None) -> int:
    workloads = all_workloads()
    peers = sorted({contender.peer for each in workloads for contender in each.contenders if contender.peer})
    parser = build_parser(peers)
    options = parser.parse_intermixed_args(arguments)
    if mistake := find_mistake(options, [each.name for each in workloads], peers):
        parser.error(mistake)

    def is_chosen(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in options.patterns or ["*"])

    workloads = [each for each in workloads if is_chosen(each.name)]
    if options.list:
        width = max(len(each.name) for each in workloads)
        print("\n".join(f"{each.name:{width}}  {each.about}" for each in workloads))
        return 0

    if options.load:
        report = json.loads(options.load.read_text(encoding="utf-8"))
        report["workloads"] = [each for each in report["workloads"] if is_chosen(each["name"])]
        for text in (tables.setting_line(report["setting"]), *map(tables.workload_text, report["workloads"])):
            print(text, end="\n\n")
    else:
        report = run(workloads, Settings(options.scale, options.repeats, options.peers, options.memory))
    print(tables.closing_text(report))

    if options.json:
        options.json.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    if options.markdown:
        options.markdown.write_text(tables.markdown(report), encoding="utf-8")
    if options.chart:
        if not chart.races(report):
            parser.error("nothing to chart: none of these workloads has a rate to compare with")
        chart.draw(report, options.chart)
    return 0 if all_answers_right(report) else 1


if __name__ == "__main__":
    sys.exit(main())
