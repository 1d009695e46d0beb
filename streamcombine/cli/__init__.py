"""The `streamcombine` command."""

import typer

from streamcombine.cli import demo, inspect, run
from streamcombine.cli.help import GroupedHelp

_app = typer.Typer(
    help="Aggregate keyed records from files, pipes and logs.",
    epilog="Try: streamcombine demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
_app.command()(demo.demo)
_app.command(cls=GroupedHelp, epilog=run.EXAMPLES)(run.run)
_app.command()(inspect.inspect)


def main() -> None:
    _app(prog_name="streamcombine")
