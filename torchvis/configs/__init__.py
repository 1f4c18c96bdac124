"""The YAML files of the training runs and experiments. Each opens with a line that describes it."""

from pathlib import Path
from typing import Literal

Kind = Literal["train", "reproduce"]


def _list_configs(kind: Kind) -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).with_name(kind).glob("*.yaml"))}


def find_config(kind: Kind, name: str) -> Path:
    """Returns a shipped config by its name, or the user's own file."""
    configs = _list_configs(kind)
    if name not in configs and not Path(name).is_file():
        raise ValueError(f"got {name!r}, expected a YAML file or one of {', '.join(configs)}")
    return configs.get(name, Path(name))


def describe_configs(kind: Kind) -> str:
    """Returns a line per shipped config, with its name and description."""
    return "\n".join(
        f"{name:26}{path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}"
        for name, path in sorted(_list_configs(kind).items())
    )
