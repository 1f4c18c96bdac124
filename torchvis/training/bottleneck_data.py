"""Images with class labels, from a directory with one subdirectory per class."""

from pathlib import Path
from typing import override

import torch
import torch.nn.functional as F
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from .._utils.samples import MIN_SAMPLES
from ..data.images import find_images, read_image

VALIDATION_NAMES = ("val", "valid", "validation", "test")
# Resized images stay in memory up to this many bytes, in each loader process.
CACHE_BYTE_COUNT = 2**29
SHAPE_NAMES = ("cross", "disc", "ring", "square")
GENERATED_COUNT = 4096


class LabelledImages(LightningDataModule):
    """Batches of images ``(B, 3, size, size)`` in [0, 1], class indices, and any second label.

    The layout is that of torchvision's ``ImageFolder``: ``path/CLASS/image.jpg``. If every image
    is in ``path/CLASS/ATTRIBUTE/``, that subdirectory is the second label. If ``path`` contains
    ``train`` and one of ``val``, ``valid``, ``validation`` and ``test``, those are the split.

    Arguments:
        path: The directory; by default generated shapes, whose second label is their colour.
        size: The side length in pixels. Each image's central square is resized to it.
        batch_size: The number of images in a batch, on each rank.
        held_out: The fraction of the images for validation, if ``path`` has no split.
        worker_count: The number of processes that decode images.
        seed: Seeds the split and the generated images.

    >>> images, classes, colours = next(iter(LabelledImages(size=16).train_dataloader()))
    >>> images.shape
    torch.Size([256, 3, 16, 16])
    """

    def __init__(
        self,
        path: str | None = None,
        size: int = 32,
        batch_size: int = 256,
        held_out: float = 0.1,
        worker_count: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        if not 0 < held_out < 1:
            raise ValueError(f"got held_out={held_out}, expected a fraction between 0 and 1")
        self.size, self.batch_size, self.worker_count = size, batch_size, worker_count
        generator = torch.Generator().manual_seed(seed)
        self.dataset: Dataset
        if path is None:
            self.dataset = TensorDataset(*_generate_shapes(size, generator))
            self.class_names, self.has_attributes = list(SHAPE_NAMES), True
            image_count, training_count = GENERATED_COUNT, None
        else:
            splits = [_list_labelled_files(directory) for directory in _find_splits(Path(path))]
            self.dataset = files = _ImageFiles([row for split in splits for row in split], size)
            self.class_names, self.has_attributes = files.names[0], len(files.names) > 1
            image_count, training_count = len(files), len(splits[0]) if splits[1:] else None
        if len(self.class_names) < 2:
            raise ValueError(f"{path} has the classes {self.class_names}, expected at least two")

        order = torch.randperm(image_count, generator=generator)
        if training_count is None:
            validation_count = max(round(held_out * image_count), MIN_SAMPLES)
            is_training = torch.arange(image_count) >= validation_count
        else:
            is_training = order < training_count
        self.training_indices = order[is_training].tolist()
        self.validation_indices = order[~is_training].tolist()
        if min(len(self.training_indices), len(self.validation_indices)) < MIN_SAMPLES:
            raise ValueError(
                f"{path} has {len(self.training_indices)} training and "
                f"{len(self.validation_indices)} validation images, expected {MIN_SAMPLES} of each"
            )

    def check_attributes(self) -> None:
        """Raises a ``ValueError`` unless the images have a second label."""
        if not self.has_attributes:
            raise ValueError(
                f"{self.hparams['path']} has no second label, which attribute_weight needs; "
                "put every image in CLASS/ATTRIBUTE/"
            )

    @override
    def train_dataloader(self) -> DataLoader:
        return self._create_loader(self.training_indices, is_training=True)

    @override
    def val_dataloader(self) -> DataLoader:
        return self._create_loader(self.validation_indices, is_training=False)

    def _create_loader(self, indices: list[int], is_training: bool) -> DataLoader:
        rank_count = self.trainer.world_size if self.trainer else 1
        return DataLoader(
            torch.utils.data.Subset(self.dataset, indices),
            min(self.batch_size, len(indices) // rank_count),
            shuffle=is_training,
            drop_last=is_training,
            num_workers=self.worker_count,
            persistent_workers=self.worker_count > 0,
        )


class _ImageFiles(Dataset):
    """Decodes files on demand. Each row is a file and the directory names above it."""

    def __init__(self, rows: list[tuple[Path, tuple[str, ...]]], size: int) -> None:
        self.files, self.size = [file for file, _ in rows], size
        columns = list(zip(*(names for _, names in rows)))[:2]
        self.names = [sorted(set(column)) for column in columns]
        codes = [{name: index for index, name in enumerate(names)} for names in self.names]
        self.labels = [[code[name] for name in column] for code, column in zip(codes, columns)]
        self.cache: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.files)

    @override
    def __getitem__(self, index: int) -> tuple[Tensor | int, ...]:
        image = self.cache.get(index)
        if image is None:
            image = _resize_central_square(read_image(self.files[index]), self.size)
            if len(self.cache) * image.nbytes < CACHE_BYTE_COUNT:
                self.cache[index] = image
        return image, *(labels[index] for labels in self.labels)


def _resize_central_square(image: Tensor, size: int) -> Tensor:
    from torchvision.transforms.v2 import functional

    square = functional.center_crop(image, [min(image.shape[1:])])
    return functional.resize(square, [size, size]).contiguous()


def _find_splits(directory: Path) -> list[Path]:
    """Returns the training directory, then any validation directory."""
    if not directory.is_dir():
        raise ValueError(f"{directory} is not a directory; expected one subdirectory per class")
    children = {child.name.lower(): child for child in directory.iterdir() if child.is_dir()}
    # Without a validation directory beside it, "train" may be the name of a class.
    validation = [children[name] for name in VALIDATION_NAMES if name in children]
    if "train" in children and (validation or len(children) == 1):
        return [children["train"], *validation[:1]]
    return [directory]


def _list_labelled_files(directory: Path) -> list[tuple[Path, tuple[str, ...]]]:
    rows = [(file, file.relative_to(directory).parts[:-1]) for file in find_images(directory)]
    if unlabelled := [file for file, names in rows if not names]:
        raise ValueError(f"{unlabelled[0]} has no class; expected {directory / 'CLASS'}/image")
    return rows


def _generate_shapes(size: int, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Returns noisy images of one shape each, the index of the shape, and that of its colour."""
    shapes = torch.randint(len(SHAPE_NAMES), (GENERATED_COUNT,), generator=generator)
    colours = torch.randint(3, (GENERATED_COUNT,), generator=generator)
    x, y, scale = torch.rand(3, GENERATED_COUNT, 1, 1, generator=generator)
    # Coordinates are in units of the shape's radius, which is 0.2 to 0.3 of the image.
    grid, radius = torch.linspace(0, 1, size), 0.2 + 0.1 * scale
    dx, dy = ((axis - 0.3 - 0.4 * t).abs() / radius for axis, t in ((grid, x), (grid[:, None], y)))
    square, disc = dx.maximum(dy) < 1, dx.hypot(dy) < 1
    masks = [square & (dx.minimum(dy) < 0.35), disc, disc & (dx.hypot(dy) > 0.55), square]
    mask = torch.stack(masks)[shapes, torch.arange(GENERATED_COUNT)]
    tints = 0.4 + 0.4 * F.one_hot(colours, 3)[:, :, None, None]
    noise = 0.2 * torch.rand(GENERATED_COUNT, 3, size, size, generator=generator)
    return noise + tints * mask[:, None], shapes, colours
