"""Matching the images in directories of results with their references."""

import math
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path

from .databases import Pair
from .files import format_names, normalize_name
from .images import find_images


def match_images(
    reference_directory: Path, image_directories: Sequence[Path], allow_missing: bool = False
) -> list[Pair]:
    """Pairs files whose relative paths are equal without the suffix.

    Arguments:
        reference_directory: The references.
        image_directories: One directory per method. Each pair's ``kind`` is its directory.
        allow_missing: Whether to exclude unmatched files with a warning, instead of raising an
            error. A reference that one method lacks is then excluded for all methods.
    """
    directories = [reference_directory, *image_directories]
    if not image_directories or len(set(image_directories)) < len(image_directories):
        raise ValueError(
            f"got the image directories [{format_names(image_directories)}], expected one or more "
            "distinct directories"
        )
    references, *methods = (_index_images(directory, directories) for directory in directories)
    methods = [_adopt_reference_names(images, references) for images in methods]
    problems = []
    for directory, images in zip(image_directories, methods):
        if unmatched := [path for name, path in references.items() if name not in images]:
            problems.append(
                f"{len(unmatched)} of {len(references)} references have no image in {directory}: "
                + format_names(unmatched)
            )
        if unmatched := [path for name, path in images.items() if name not in references]:
            problems.append(
                f"{len(unmatched)} of {len(images)} images in {directory} have no reference: "
                + format_names(unmatched)
            )
    names = [name for name in references if all(name in images for images in methods)]
    if not names:
        raise ValueError(f"{'; '.join(problems)}; expected equal relative paths, suffixes aside")
    if problems and not allow_missing:
        raise ValueError(
            f"{'; '.join(problems)}; pass allow_missing (--allow-missing) to score the "
            f"{len(names)} that match"
        )
    if problems:
        warnings.warn(f"{'; '.join(problems)}; scoring the {len(names)} that match", stacklevel=3)
    return [
        Pair(references[name], images[name], math.nan, str(directory))
        for directory, images in zip(image_directories, methods)
        for name in names
    ]


def _index_images(directory: Path, directories: Sequence[Path]) -> dict[str, Path]:
    """Returns the images by relative path without the suffix, except those of ``directories``."""
    if directory.is_file():
        raise ValueError(f"got the file {directory}, expected a directory of images")
    root = directory.resolve()
    others = {other.resolve() for other in directories} - {root}
    nested = [other.relative_to(root) for other in others if other.is_relative_to(root)]
    groups: dict[str, list[Path]] = {}
    for path in find_images(directory):
        relative_path = path.relative_to(directory)
        if not any(map(relative_path.is_relative_to, nested)):
            name = unicodedata.normalize("NFC", relative_path.with_suffix("").as_posix())
            groups.setdefault(name, []).append(path)
    if ambiguous := [" and ".join(map(str, paths)) for paths in groups.values() if len(paths) > 1]:
        raise ValueError(
            f"ambiguous files differ only in their suffix: {format_names(ambiguous)}; keep one each"
        )
    return {name: paths[0] for name, paths in groups.items()}


def _adopt_reference_names(images: dict[str, Path], references: dict[str, Path]) -> dict[str, Path]:
    """Renames each unmatched image to the one unmatched reference that differs only in case."""
    candidates: dict[str, list[str]] = {}
    for name in references.keys() - images.keys():
        candidates.setdefault(normalize_name(name), []).append(name)
    renamed = {}
    for name, path in images.items():
        matches = [] if name in references else candidates.pop(normalize_name(name), [])
        renamed[matches[0] if len(matches) == 1 else name] = path
    return renamed
