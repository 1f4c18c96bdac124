"""The ``estimate`` command."""

from dataclasses import asdict
from pathlib import Path

import click

from . import commands, echo_json, json_option

# How many files each function of torchvis.info takes.
QUANTITIES = {
    "entropy": 1,
    "total-correlation": 1,
    "mutual-information": 2,
    "conditional-mutual-information": 3,
    "kl-divergence": 2,
    "transmitted-information": 1,
}


@commands.command(context_settings={"token_normalize_func": lambda word: word.replace("_", "-")})
@click.argument("quantity", type=click.Choice([*QUANTITIES, "divergence"]), metavar="QUANTITY")
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--method",
    type=click.Choice(["flow", "rbig", "knn", "gaussian"]),
    default="flow",
    help="The estimator.",
)
@click.option("--seed", default=0, help="Seeds the estimator.")
@json_option
def estimate(quantity: str, files: tuple[Path, ...], method: str, seed: int, as_json: bool) -> None:
    """Estimate information, in bits, from .npy, CSV or .xlsx files with a sample per row.

    Rows with a missing value are excluded from all paired files. The columns of P and Q are
    matched by name.

    \b
    QUANTITY is one of:
      entropy X
      total-correlation X
      mutual-information X Y
      conditional-mutual-information X Y GIVEN
      kl-divergence P Q  (or: divergence)
      transmitted-information RESPONSE  (at 5% noise)
    """
    quantity = "kl-divergence" if quantity == "divergence" else quantity
    if len(files) != QUANTITIES[quantity]:
        raise ValueError(f"got {len(files)} files for {quantity}, expected {QUANTITIES[quantity]}")
    from .. import info
    from ..data.samples import read_paired_samples, read_unpaired_samples

    function = getattr(info, quantity.replace("-", "_"))
    is_paired = quantity != "kl-divergence"
    samples = read_paired_samples(files) if is_paired else read_unpaired_samples(*files)
    result = function(*samples, method=method, seed=seed)
    if as_json:
        echo_json({"quantity": quantity, "unit": "bits", **asdict(result)})
    else:
        click.echo(f"{quantity}: {result}")
