"""Random crops of a directory of photographs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import override

import numpy as np
import torch
import torch.nn.functional as F
from lightning import LightningDataModule
from torch import Tensor

from ..data.images import find_images, read_image
from ..data.patches import cut_patches
from .augmentation import generate_augmented_crops

# Decoding costs far more than cropping, so a pool of decoded images serves many batches.
POOL_PIXEL_COUNT = 2**26
POOL_STEP_COUNT = 200


class PhotoCrops(LightningDataModule):
    """Endless batches ``(B, 3, size, size)`` of random crops, in [0, 1], from any number of files.

    Each rank draws its own crops, and a resumed run continues with new ones. Set the trainer's
    ``max_steps``, and its ``val_check_interval`` in steps.

    Arguments:
        path: Files or directories; by default the embedded photographs.
        size: The side length of a crop, in pixels. Smaller images are padded.
        batch_size: The number of crops in a batch, on each rank.
        held_out: The fraction of the images that is used only for validation; at least one image.
        validation_batches: The number of fixed validation batches.
        seed: Seeds the split and the crops.
        augment: Whether training crops vary in scale, orientation, colour and noise. They are then
            cut on the trainer's device, so that a GPU never waits for data.

    >>> next(PhotoCrops(size=32, batch_size=2).train_dataloader()).shape
    torch.Size([2, 3, 32, 32])
    """

    def __init__(
        self,
        path: str | list[str] | None = None,
        size: int = 128,
        batch_size: int = 8,
        held_out: float = 0.1,
        validation_batches: int = 4,
        seed: int = 0,
        augment: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.size, self.batch_size, self.seed = size, batch_size, seed
        self.validation_batches, self.augment = validation_batches, augment
        files = find_images(path)
        files = [files[i] for i in np.random.default_rng(seed).permutation(len(files))]
        split = max(round(held_out * len(files)), 1)
        self.validation_files, self.training_files = files[:split], files[split:] or files

    @override
    def train_dataloader(self) -> Iterator[Tensor]:
        trainer = self.trainer
        rank, step = (trainer.global_rank, trainer.global_step) if trainer else (0, 0)
        return self._generate_batches(self.training_files, (self.seed, 1, rank, step), self.augment)

    @override
    def val_dataloader(self) -> torch.utils.data.DataLoader:
        batches = self._generate_batches(self.validation_files, (self.seed,), augment=False)
        fixed_batches = [next(batches) for _ in range(self.validation_batches)]
        return torch.utils.data.DataLoader(fixed_batches, batch_size=None)  # type: ignore[arg-type]

    def _generate_batches(
        self, files: list[Path], seed: tuple[int, ...], augment: bool
    ) -> Iterator[Tensor]:
        rng = np.random.default_rng(seed)
        device = self.trainer.strategy.root_device if augment and self.trainer else "cpu"
        generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
        pool: list[Tensor] = []
        while True:
            if len(pool) < len(files):
                shuffled_files = [files[i] for i in rng.permutation(len(files))]
                pool = [image.to(device) for image in self._decode_pool(shuffled_files)]
            if augment:
                yield from generate_augmented_crops(
                    pool, POOL_STEP_COUNT, self.batch_size, self.size, rng, generator
                )
                continue
            for _ in range(POOL_STEP_COUNT):
                indices = rng.integers(len(pool), size=self.batch_size)
                yield torch.cat([cut_patches(pool[i], 1, self.size, generator) for i in indices])

    def _decode_pool(self, files: list[Path]) -> list[Tensor]:
        pool: list[Tensor] = []
        thread_count, pixel_count = torch.get_num_threads(), 0
        with ThreadPoolExecutor(thread_count) as executor:
            while len(pool) < len(files) and pixel_count < POOL_PIXEL_COUNT:
                for image in executor.map(read_image, files[len(pool) : len(pool) + thread_count]):
                    bottom, right = (max(self.size - length, 0) for length in image.shape[1:])
                    pool.append(F.pad(image, (0, right, 0, bottom), mode="replicate"))
                    pixel_count += pool[-1][0].numel()
        return pool
