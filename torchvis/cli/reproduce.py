"""The ``reproduce`` command."""

from pathlib import Path

import click

from ..configs import describe_configs
from . import commands, echo_json, json_option

out_option = click.option(
    "--out", type=Path, help="The output directory.  [default: one in runs/ for these settings]"
)


def run_and_print(name: str, options: list[str], out: Path | None, as_json: bool) -> None:
    """Runs the experiment ``name``, and prints its report."""
    from ..experiments import load, run

    if (report := run(load(name, options), out)) is not None:
        if as_json:
            echo_json(report.as_dict())
        else:
            click.echo(report.as_text())
        click.echo(f"Results are in {report.folder}", err=True)


@commands.command(context_settings={"ignore_unknown_options": True})
@click.argument("name", required=False)
@click.argument("rest", nargs=-1, type=click.UNPROCESSED, metavar="[DATA]... [--SETTING VALUE]...")
@out_option
@json_option
def reproduce(name: str | None, rest: tuple[str, ...], out: Path | None, as_json: bool) -> None:
    """Run an experiment of the papers; with no NAME, list them.

    NAME may also be your own YAML file. Any setting of that file can be given as an option,
    and --print_config shows them all. A run that was stopped resumes.
    """
    if name is None:
        click.echo(describe_configs("reproduce"))
    else:
        run_and_print(name, list(rest), out, as_json)
