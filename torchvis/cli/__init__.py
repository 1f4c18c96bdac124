"""The ``torchvis`` command. Each module of this package adds its subcommands."""

import importlib
import json
import math
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from .. import __version__

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
force_option = click.option("--force", is_flag=True, help="Replace an output that exists.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__)
def commands() -> None:
    """Early vision and information, in PyTorch."""


def format_json(result: Any) -> str:
    """Returns strict JSON, which has no NaN (it becomes null) and no infinity ("inf")."""

    def convert_constant(constant: str) -> str | None:
        return None if math.isnan(value := float(constant)) else str(value)

    return json.dumps(json.loads(json.dumps(result), parse_constant=convert_constant), indent=2)


def echo_json(result: Any) -> None:
    """Prints ``result`` as strict JSON."""
    click.echo(format_json(result))


def load_commands() -> click.Group:
    """Imports every module of this package, and returns the group that they register with."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return commands


def _format_line(message: object) -> str:
    return f"torchvis: {' '.join(str(message).split())}"


def _format_warning(message: Warning | str, *_: Any, **__: Any) -> str:
    return _format_line(f"warning: {message}") + "\n"


def main(args: Sequence[str] | None = None) -> None:
    """Runs a command. A warning is one line; so is invalid input, with a non-zero status."""
    format_warning, warnings.formatwarning = warnings.formatwarning, _format_warning
    try:
        load_commands().main(args, "torchvis", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.Abort:
        sys.exit(130)
    except (click.ClickException, ValueError, TypeError, OSError, ImportError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else error
        click.echo(_format_line(message), err=True)
        sys.exit(1)
    finally:
        warnings.formatwarning = format_warning
