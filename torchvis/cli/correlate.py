"""The ``correlate`` command."""

import tempfile
from functools import partial
from pathlib import Path

import click

from . import commands, echo_json, force_option, json_option

device_option = click.option("--device", help="Such as cpu or cuda:1.  [default: a GPU if any]")


@commands.command()
@click.argument("database", type=Path)
@click.option(
    "--metric",
    "-m",
    "names",
    multiple=True,
    default=["distance"],
    help="distance, fidelity, psnr, ssim, pathway, mse, or a callable's path such as piq.haarpsi. "
    "Repeat it to test metrics against each other.",
)
@click.option("--align", is_flag=True, help="Register each image for the distance.")
@click.option("--allow-missing", is_flag=True, help="Exclude pairs or trials that lack a file.")
@click.option("--out", type=Path, help="A directory for tables, plots and TensorBoard events.")
@device_option
@force_option
@json_option
def correlate(
    database: Path,
    names: tuple[str, ...],
    align: bool,
    allow_missing: bool,
    out: Path | None,
    device: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Measure how well metrics agree with human scores or two-alternative choices.

    DATABASE is a directory of TID2008, TID2013, KADID-10k, LIVE, CSIQ or BAPPS, or a table. A table
    of scores has the columns reference, distorted and score; a table of choices has reference,
    distorted_a, distorted_b and preferred. Either may have a column kind.
    """
    from .._utils.outputs import REPORT_FILES, OutputDirectory

    if out:
        OutputDirectory(out, force).check_unused(*REPORT_FILES)

    from ..data.choices import Choices, holds_choices, read_choices
    from ..data.databases import read_database

    data = (read_choices if holds_choices(database) else read_database)(database, allow_missing)

    from ..quality import PerceptualDistance, correlate_all, score_2afc_all
    from ..quality.scoring import find_metrics, select_device
    from ..reporting.agreement import write_choice_report, write_report
    from ..reporting.report import Report

    metrics = find_metrics(names)
    if align and "distance" in metrics:
        metrics["distance"] = PerceptualDistance(align=True)
    if isinstance(data, Choices):
        write = partial(write_choice_report, score_2afc_all(metrics, data, select_device(device)))
    else:
        write = partial(write_report, correlate_all(metrics, data, select_device(device)))
    settings = {"database": str(data.path), "metrics": list(names), "align": align}
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Report(out or Path(temporary_directory), settings, force) as report,
    ):
        write(report)
    if as_json:
        echo_json(report.as_dict() | {"folder": out and str(out)})
    else:
        click.echo(report.as_text())
