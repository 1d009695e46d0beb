"""The `streamcombine` command."""

import click

from streamcombine.cli import demo, inspect, run

_commands = click.Group(
    commands=[demo.demo, run.run, inspect.inspect],
    help="Aggregate keyed records from files, pipes and logs.",
    epilog="Try: streamcombine demo",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def main() -> None:
    _commands(prog_name="streamcombine")
