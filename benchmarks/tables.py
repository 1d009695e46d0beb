"""The report as text for a terminal, and as Markdown for the docs."""

from collections import Counter
from collections.abc import Sequence

from .report import Json

Rows = Sequence[Sequence[str]]

CONTENDER_COLUMNS = ("Contender", "M records/s", "Median s", "Spread", "Runs", "Peak MB", "Notes")
TARGET_COLUMNS = ("Measure", "Result", "Target", "Verdict")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def setting_line(setting: Json) -> str:
    versions = "".join(f", {package} {version}" for package, version in setting["versions"].items())
    line = f"{setting['processor']}, {setting['cores']} cores, {setting['system']}, {setting['python']}"
    scaled = (
        f" Scale {setting['scale']:g}; the targets are meant for scale 1." if setting["scale"] != 1 else ""
    )
    return f"{line}{versions}.{scaled}"


def workload_text(workload: Json) -> str:
    lines = [f"{workload['name']}: {workload['about']} ({_size_and_backend(workload)})"]
    lines += _aligned([CONTENDER_COLUMNS, *_contender_rows(workload)])
    for measure, result, bound, verdict in map(_target_row, workload["targets"]):
        judgement = f" ({bound}: {verdict})" if bound else ""
        lines.append(f"  > {measure}: {result}{judgement}")
    return "\n".join(lines)


def closing_text(report: Json) -> str:
    """The targets again, in one table, and a count of how they and the contenders fared."""
    rows = [row for row in _all_target_rows(report) if row[3]]
    verdicts = Counter(row[-1] for row in rows)
    statuses = Counter(
        contender["status"]
        for workload in report["workloads"]
        for contender in workload["contenders"].values()
    )
    lines = [*_aligned([("Workload", *TARGET_COLUMNS), *rows]), ""] if rows else []
    for title, counts in (("Targets", verdicts), ("Contenders", statuses)):
        lines.append(f"{title}: {', '.join(f'{n} {word}' for word, n in counts.items()) or 'none'}.")
    return "\n".join(lines)


def markdown(report: Json) -> str:
    workloads = report["workloads"]
    descriptions = [(each["name"], each["about"], _size_and_backend(each)) for each in workloads]
    measurements = [(each["name"], *row) for each in workloads for row in _contender_rows(each)]
    sections = [
        setting_line(report["setting"]),
        _markdown_table(("Workload", *TARGET_COLUMNS), _all_target_rows(report)),
        _markdown_table(("Workload", "Work", "Input"), descriptions),
        _markdown_table(("Workload", *CONTENDER_COLUMNS), measurements),
        "+/- is a ratio's standard error. Spread is the range of the runs over their median. "
        "Peak MB is growth beyond the input.",
    ]
    return "\n\n".join(sections) + "\n"


def _size_and_backend(workload: Json) -> str:
    records = max((contender["records"] for contender in workload["contenders"].values()), default=0)
    return f"{records:,} records, {workload['backend']} backend" if records else "not run"


def _contender_rows(workload: Json) -> Rows:
    return [(name, *_contender_cells(contender)) for name, contender in workload["contenders"].items()]


def _contender_cells(contender: Json) -> Sequence[str]:
    if contender["status"] != "ok":
        return ("", "", "", "", "", f"{contender['status']}: {contender['detail']}")
    figures = dict(contender["figures"])
    seconds, peak = figures.pop("seconds"), figures.pop("peak_mb", None)
    runs = len(seconds["samples"])
    return (
        number(contender["records"] / seconds["median"] / 1e6),
        number(seconds["median"]),
        f"{(seconds['max'] - seconds['min']) / seconds['median']:.0%}" if runs > 1 else "",
        str(runs),
        number(peak["median"]) if peak else "",
        ", ".join(f"{name} {number(figure['median'])}" for name, figure in figures.items()),
    )


def _all_target_rows(report: Json) -> Rows:
    return [
        (each["name"], *_target_row(target)) for each in report["workloads"] for target in each["targets"]
    ]


def _measure(target: Json) -> str:
    if target["parts"]:
        return f"{target['kind']} of {target['parts']} speeds, each against the fastest rival"
    measure = f"{'speed' if target['is_floor'] else target['figure']} of {target['of']}"
    if target["against"]:
        measure += f" against {target['best_rival'] or ', '.join(target['against'])}"
    return measure + ", the fastest rival" * bool(target["best_rival"] and len(target["against"]) > 1)


def _target_row(target: Json) -> Sequence[str]:
    unit = "" if target["kind"] == "limit" else "x"
    result = "-" if target["value"] is None else number(target["value"]) + unit
    result += "" if target["spread"] is None else f" +/-{target['spread']:.0%}"
    direction = "at least" if target["is_floor"] else "at most"
    bound = "" if target["bound"] is None else f"{direction} {target['bound']:g}{unit}"
    return _measure(target), result, bound, target["verdict"] + ", too close to call" * target["is_close"]


def _aligned(rows: Rows) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _markdown_table(columns: Sequence[str], rows: Rows) -> str:
    lines = [columns, ["---"] * len(columns), *([f"`{name}`", *cells] for name, *cells in rows)]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
