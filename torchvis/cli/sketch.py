"""The ``sketch`` command."""

from pathlib import Path

import click

from . import commands, echo_json, force_option, json_option


@commands.command(name="sketch")
@click.argument("image_path", metavar="IMAGE", type=Path)
@click.argument("output_path", metavar="OUT", type=Path)
@click.option("--capacity", "-N", default=50, help="Maximum number of selected patterns.")
@click.option("--bandwidth", "-W", default=0.05, help="Maximum fraction of matching patches.")
@click.option("--size", default=3, help="Side length of a pattern, from 1 to 5 pixels.")
@click.option(
    "--fit",
    "sources",
    type=Path,
    multiple=True,
    help="An image or directory whose patterns are counted; repeatable.  [default: IMAGE]",
)
@force_option
@json_option
def draw_sketch(
    image_path: Path,
    output_path: Path,
    capacity: int,
    bandwidth: float,
    size: int,
    sources: tuple[Path, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Draw the patches of IMAGE that the pattern filter keeps."""
    from tqdm import tqdm

    from ..data.images import find_images, read_image, write_image
    from ..patterns import PatternFilter

    if output_path.exists() and not force:
        raise FileExistsError(f"{output_path} exists; choose another name, or pass --force")
    pattern_filter, image = PatternFilter(capacity, bandwidth, size), read_image(image_path)
    if sources:
        # With --force, a source directory may contain the sketch of an earlier run.
        paths = [path for path in find_images(sources) if path.resolve() != output_path.resolve()]
        pattern_filter.fit(map(read_image, tqdm(paths, "Counting", delay=1)))
    else:
        pattern_filter.fit(image)
    write_image(pattern_filter(image), output_path, force)
    pattern_count = len(pattern_filter.patterns)
    compression, information = pattern_filter.compression, pattern_filter.information
    if as_json:
        echo_json(
            {"patterns": pattern_count, "compression": compression, "information": information}
        )
    else:
        click.echo(
            f"{pattern_count} patterns, compression {compression:.1f}, "
            f"{information:.1%} of the information"
        )
