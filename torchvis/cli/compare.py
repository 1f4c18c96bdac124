"""The ``compare`` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import commands, force_option, format_json, json_option
from .correlate import device_option

if TYPE_CHECKING:
    import pandas as pd


@commands.command()
@click.argument("reference", type=click.Path(exists=True, path_type=Path))
@click.argument("images", nargs=-1, required=True, type=Path)
@click.option(
    "--metric",
    "-m",
    "names",
    multiple=True,
    help="distance, fidelity, psnr, ssim, pathway, mse, or a callable's path such as piq.haarpsi; "
    "repeatable.  [default: the first four; distance if REFERENCE is a file]",
)
@click.option("--align/--no-align", default=True, help="Register each image for the distance.")
@click.option("--allow-missing", is_flag=True, help="Exclude unmatched files from every method.")
@click.option("--pixels-per-degree", default=40.0, help="The viewing distance.")
@click.option(
    "--map", "map_path", type=Path, help="For one reference: draw the distance maps side by side."
)
@click.option("--out", type=Path, help="A directory for CSV, JSON, figures and TensorBoard events.")
@device_option
@force_option
@json_option
def compare(
    reference: Path,
    images: tuple[Path, ...],
    names: tuple[str, ...],
    align: bool,
    allow_missing: bool,
    pixels_per_degree: float,
    map_path: Path | None,
    out: Path | None,
    device: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Score images against their references.

    If REFERENCE is a directory, each of IMAGES is a directory with one method's results. Files are
    matched by relative path without the suffix, and the methods are tested against each other.

    If REFERENCE is a file, every image in IMAGES is compared with it.

    The distance is 0 for equal images, and about 1 for a mid-scale distortion.
    """
    from .._utils.outputs import REPORT_FILES, OutputDirectory

    if map_path and reference.is_dir():
        raise ValueError("--map requires one reference file; for directories, --out writes maps")
    if map_path and map_path.exists() and not force:
        raise FileExistsError(f"{map_path} exists; choose another name, or pass --force")
    if out:
        OutputDirectory(out, force).check_unused(*REPORT_FILES, "results.json")

    from ..quality import comparison
    from ..quality.distance import PerceptualDistance

    default_names = comparison.DEFAULT_METRICS if reference.is_dir() else ("distance",)
    metrics = comparison.create_metrics({n: n for n in names or default_names}, pixels_per_degree)
    distance = PerceptualDistance(pixels_per_degree=pixels_per_degree)
    result: Any
    if reference.is_dir():
        table = comparison.compare_directories(
            reference, images, metrics, align=align, allow_missing=allow_missing, device=device
        )
        summary = comparison.summarize_comparison(table)
        result = {name: x.to_dict("records") for name, x in ({"results": table} | summary).items()}
        text = _format_directories(table, summary, show_files=out is None)
    else:
        table = comparison.compare_with_reference(reference, images, metrics, align, device)
        summary, text = {}, _format_files(table)
        result = table.drop(columns=["method", "name", "reference"]).to_dict("records")
    if map_path:
        from ..reporting.comparison import write_maps

        write_maps(table, distance, map_path, force)
    if out:
        from ..reporting.comparison import write_comparison
        from ..reporting.report import Report

        paths = {"reference": str(reference), "images": list(map(str, images))}
        options = {"metrics": list(metrics), "align": align, "pixels_per_degree": pixels_per_degree}
        with Report(out, paths | options, force) as report:
            report.directory.write_text("results.json", format_json(result) + "\n")
            for name, summary_table in summary.items():
                report.table(name, summary_table)
            write_comparison(table, metrics, distance, report)
    click.echo(format_json(result) if as_json else text)


def _format_files(table: "pd.DataFrame") -> str:
    """One line per image: its values, its path and, if it is misaligned, its warp."""
    from ..quality.comparison import find_misaligned, format_warp, get_metric_columns

    lines = []
    for (_, row), is_misaligned in zip(table.iterrows(), find_misaligned(table)):
        values = [f"{row[name]:.4f}" for name in get_metric_columns(table)]
        warp = [f"[{format_warp(row)}]"] if is_misaligned else []
        lines.append("  ".join([*values, row["image"], *warp]))
    return "\n".join(lines)


def _format_directories(
    table: "pd.DataFrame", summary: dict[str, "pd.DataFrame"], show_files: bool
) -> str:
    from ..quality.comparison import get_metric_columns

    header = "  ".join([*get_metric_columns(table), "image"])
    sections = [f"{header}\n{_format_files(table)}"] if show_files else []
    for name, summary_table in summary.items():
        text = summary_table.to_string(
            index=False, float_format="{:.4f}".format, formatters={"p_value": "{:.2g}".format}
        )
        sections.append(f"{name}\n{text}")
    return "\n\n".join(sections)
