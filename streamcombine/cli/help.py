"""The flags of a command's --help, in groups."""

from typing import Any

from typer.core import TyperCommand


class GroupedHelp(TyperCommand):
    """typer groups flags only in its boxed help, which would cut long ones short."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                groups.setdefault(getattr(parameter, "rich_help_panel", None) or "Help", []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)
