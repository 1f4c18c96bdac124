"""The ``train`` command."""

import click

from ..configs import describe_configs
from . import commands


@commands.command(context_settings={"ignore_unknown_options": True, "help_option_names": []})
@click.argument("name", required=False)
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
def train(name: str | None, options: tuple[str, ...]) -> None:
    """Start or resume a training run; with no NAME, list them."""
    if name in (None, "-h", "--help"):
        click.echo("Usage: torchvis train NAME [--out DIR] [LightningCLI options]\n")
        click.echo(describe_configs("train"))
        return
    from ..training import run

    run(name, options)
