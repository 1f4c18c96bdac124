"""The ``compress`` and ``decompress`` commands."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import commands, echo_json, force_option, json_option

if TYPE_CHECKING:
    from ..compression import Codec
    from ..compression.conversion import Conversion, Result

_source_argument = click.argument("source", type=click.Path(exists=True, path_type=Path))
_out_argument = click.argument("out", type=click.Path(path_type=Path))
_weights_option = click.option(
    "--weights",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A training run's codec.pt, instead of the shipped weights.",
)


@commands.command()
@_source_argument
@_out_argument
@click.option("--quality", type=click.FloatRange(1, 100), help="50 unless another target is given.")
@click.option("--bpp", type=float, help="The largest file size, in bits per pixel.")
@click.option("--distance", type=float, help="The largest perceptual distance from the original.")
@_weights_option
@force_option
@json_option
def compress(
    source: Path,
    out: Path,
    quality: float | None,
    bpp: float | None,
    distance: float | None,
    weights: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Code an image into a .tvc file, or a directory into a directory.

    In a directory, a.png becomes a.png.tvc, and a rerun skips finished files.
    """
    from ..compression.conversion import Compression

    conversion = Compression(_load_codec(weights), quality, bpp, distance)
    _run_conversion(conversion, source, out, force, as_json)


@commands.command()
@_source_argument
@_out_argument
@_weights_option
@force_option
@json_option
def decompress(source: Path, out: Path, weights: Path | None, force: bool, as_json: bool) -> None:
    """Decode a .tvc file into the format of OUT's suffix, or a directory into PNG files."""
    from ..compression.conversion import Decompression

    _run_conversion(Decompression(_load_codec(weights)), source, out, force, as_json)


def _load_codec(weights: Path | None) -> "Codec":
    from ..compression import Codec

    return Codec.pretrained(weights) if weights else Codec.pretrained()


def _run_conversion(
    conversion: "Conversion", source: Path, out: Path, force: bool, as_json: bool
) -> None:
    if source.is_dir():
        return _convert_directory(conversion, source, out, force, as_json)
    if out.is_dir():
        raise ValueError(f"{out} is a directory, expected the name of the output file")
    result = conversion.convert_file(source, out, force)
    _echo_notes([result])
    if as_json:
        echo_json(_describe_result(result))
    else:
        click.echo(
            f"{out}: {result.width} x {result.height} pixels, "
            f"coded in {result.coded_size:,} bytes ({result.bpp:.3f} bpp)"
        )


def _convert_directory(
    conversion: "Conversion", source: Path, out: Path, force: bool, as_json: bool
) -> None:
    results, failures = conversion.convert_directory(source, out, force)
    _echo_notes(results)
    skipped_count = sum(result.is_skipped for result in results)
    input_size = sum(result.source.stat().st_size for result in results)
    output_size = sum(result.out.stat().st_size for result in results)
    pixel_count = sum(result.width * result.height for result in results)
    bpp = 8 * sum(result.coded_size for result in results) / max(pixel_count, 1)
    if as_json:
        counts = {"written": len(results) - skipped_count, "skipped": skipped_count}
        sizes = {"input_bytes": input_size, "output_bytes": output_size, "bpp": bpp}
        files = [{"source": str(result.source), **_describe_result(result)} for result in results]
        failed = [{"source": str(path), "error": error} for path, error in failures.items()]
        echo_json({"out": str(out), **counts, **sizes, "files": files, "failed": failed})
    else:
        click.echo(
            f"{out}: {len(results) - skipped_count} written, {skipped_count} skipped as finished, "
            f"{len(failures)} failed; {input_size:,} bytes in, {output_size:,} bytes out "
            f"({bpp:.3f} bpp coded)"
        )
    for path, error in failures.items():
        click.echo(error if str(path) in error else f"{path}: {error}", err=True)
    if failures:
        raise ValueError(f"{len(failures)} of {len(failures) + len(results)} files failed")


def _echo_notes(results: "list[Result]") -> None:
    for result in results:
        if result.note:
            click.echo(f"{result.source}: {result.note}", err=True)


def _describe_result(result: "Result") -> dict[str, object]:
    size = {"width": result.width, "height": result.height, "bytes": result.coded_size}
    return {"out": str(result.out), **size, "bpp": result.bpp}
