"""The ``measure`` command."""

from pathlib import Path

import click

from . import commands, json_option
from .reproduce import out_option, run_and_print


@commands.command(context_settings={"ignore_unknown_options": True})
@click.argument("images", nargs=-1, type=click.UNPROCESSED)
@out_option
@click.option("--size", type=int, help="Side length of a patch.  [default: 3]")
@click.option("--samples", type=int, help="Patches per realization.  [default: 10000]")
@click.option("--realizations", type=int, help="Samplings per error bar.  [default: 3]")
@click.option(
    "--noise", type=float, help="As a fraction of each standard deviation.  [default: 0.05]"
)
@click.option("--method", help="flow, rbig (the papers'), knn or gaussian.  [default: flow]")
@json_option
def measure(images: tuple[str, ...], out: Path | None, as_json: bool, **settings: object) -> None:
    """Measure the information at each layer of the visual pathway.

    IMAGES are images, calibrated scenes or directories; by default the embedded photographs.
    --print_config lists further settings, such as --illuminants.
    """
    options = [f"--{name}={value}" for name, value in settings.items() if value is not None]
    run_and_print("measure", [*images, *options], out, as_json)
