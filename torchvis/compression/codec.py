"""Images to coded files and back."""

import functools
import hashlib
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .._utils.checks import as_float, as_images
from .._utils.devices import disable_autocast
from .._utils.modules import load_weights
from .alpha import decode_alpha, encode_alpha
from .container import CodedFile, check_size, create_invalid_error, parse_file, serialize_file
from .model import DEFAULT_QUALITY, CodecModel, check_quality, replace_means
from .passes import Prediction
from .rate_control import BPP_TOLERANCE, DISTANCE_TOLERANCE, search_quality
from .stream import CHECKSUM_BIT_COUNT, EntropyModels, SymbolReader, SymbolWriter
from .tiles import generate_windows, map_tiles
from .transform import MEAN_CHANNEL_COUNT
from .wavelet import decompose_planes, recompose_planes

VERSION_1_WEIGHTS = Path(__file__).with_name("weights-1.pt")
WEIGHTS = Path(__file__).with_name("weights-2.pt")
# Every set of weights that was ever shipped, by identity, so that its files stay readable.
SHIPPED_WEIGHTS = {"ce860715": VERSION_1_WEIGHTS, "2d695578": WEIGHTS}

_CONTEXT_TILE_SIZE = 128  # Latent positions a side that share a context. Part of the format.
_WINDOW_SIZE = 768  # Pixels a side that the transforms process at once, which bounds the memory.
_HALO_SIZES = {1: 64, 2: 96}  # The transforms' receptive radius in pixels, by model version.


class Codec(CodecModel):
    """A learned image codec that writes real files, at any quality with one set of weights.

    Arguments:
        encoder: Maps ``(B, 3, H, W)`` to ``(B, C, H / stride, W / stride)``, with a stride that
            is a power of 2 up to 64, and 4 to 384 channels; by default :class:`Transform`.
        decoder: Maps back; by default the encoder's ``inverse``.

    >>> from torchvis.data import photographs
    >>> codec, image = Codec.pretrained(), photographs()["chelsea"][:, 50:210, 100:324]
    >>> data = codec.compress(image, bpp=0.8)
    >>> round(8 * len(data) / image[0].numel(), 1)
    0.8
    >>> bool((codec.decompress(data) - image).abs().mean() < 0.03)
    True
    """

    @classmethod
    def pretrained(cls, weights: str | os.PathLike[str] = WEIGHTS) -> Self:
        """Returns the codec with trained weights, frozen and in evaluation mode.

        Arguments:
            weights: A training run's ``codec.pt``, of any version; by default the shipped weights.
        """
        with torch.random.fork_rng(devices=[]):
            codec = cls()
        load_weights(weights, codec.load_state_dict, "the codec.pt of a training run")
        return codec.eval().requires_grad_(False)

    def identity(self) -> bytes:
        """Returns four bytes that identify these weights. Every coded file holds them."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.state_dict().items()):
            digest.update(tensor.float().cpu().numpy().astype("<f4", order="C", copy=False))
        return digest.digest()[:4]

    @torch.no_grad()
    def compress(
        self,
        image: Tensor,
        quality: float | None = None,
        bpp: float | None = None,
        distance: float | None = None,
        *,
        detect_greyscale: bool = True,
    ) -> bytes:
        """Returns the coded file of one image, for at most one of the three targets.

        Arguments:
            image: ``(C, H, W)``: grey, grey and alpha, RGB or RGBA. Floats in [0, 1], ``uint8`` or
                ``uint16``. Alpha is stored losslessly.
            quality: From 1 to 100; by default 50.
            bpp: The most bits per pixel that the whole file may take. It takes at least 99% of
                them, unless the image is tiny or quality 100 needs fewer.
            distance: The largest :class:`PerceptualDistance` of the decoded colours from the
                original. The result is the smallest such file.
            detect_greyscale: Whether three equal channels are stored as greyscale, as one is.
        """
        check_targets(quality=quality, bpp=bpp, distance=distance)
        images, template = self._prepare_image(image, detect_greyscale)
        encode_files = self._create_encoder(images, [template])
        if bpp is None and distance is None:
            return encode_files(_to_hundredths(DEFAULT_QUALITY if quality is None else quality))[0]

        def evaluate_quality(hundredths: int) -> tuple[bytes, float]:
            (data,) = encode_files(hundredths)
            if distance is None:
                return data, 8 * len(data) / images[0, 0].numel()
            return data, measure_distance(self.decompress(data)[:3], images[0])

        if bpp is not None:
            data, value = search_quality(evaluate_quality, bpp, BPP_TOLERANCE, direction=1)
            reason = f"bpp={bpp}, but this image needs {value:.4f} at the lowest quality"
        elif distance is not None:
            data, value = search_quality(
                evaluate_quality, distance, DISTANCE_TOLERANCE, direction=-1
            )
            reason = f"distance={distance}, but this image is at {value:.4f} at the highest quality"
        if data is None:
            raise ValueError(f"got {reason}; pass a larger value")
        return data

    @torch.no_grad()
    def compress_batch(
        self, images: Tensor | Sequence[Tensor], quality: float = DEFAULT_QUALITY
    ) -> list[bytes]:
        """Returns a coded file for each image. On a GPU this is much faster than a loop.

        Arguments:
            images: Images of one size, each as in :meth:`compress`.
            quality: From 1 to 100.
        """
        prepared = [self._prepare_image(image, detect_greyscale=True) for image in images]
        if not prepared:
            return []
        colours, templates = zip(*prepared)
        _check_uniform_batch(templates)
        return self._create_encoder(torch.cat(colours), templates)(_to_hundredths(quality))

    def decompress(self, data: bytes) -> Tensor:
        """Returns the image of a coded file, as ``float32`` in [0, 1].

        The shape is ``(3, H, W)``, for greyscale too, or ``(4, H, W)`` if the file has alpha.

        Arguments:
            data: A file from these weights, or from the shipped weights of any release.
        """
        return self.decompress_batch([data])[0]

    @torch.no_grad()
    def decompress_batch(self, files: Sequence[bytes]) -> list[Tensor]:
        """Returns the image of each file, as :meth:`decompress` does.

        Arguments:
            files: Coded files of images of one size, from the same weights.
        """
        parsed = [parse_file(data) for data in files]
        if not parsed:
            return []
        _check_uniform_batch(parsed)
        images = self._select_codec(parsed[0].identity)._decode_colours(parsed)
        return [_restore_channels(image, file) for image, file in zip(images, parsed)]

    def _prepare_image(self, image: Tensor, detect_greyscale: bool) -> tuple[Tensor, CodedFile]:
        """Returns the ``(1, 3, H, W)`` colours, and the file without its quality and payload."""
        colours, alpha = split_alpha(image)
        images = as_images(colours)
        height, width = images.shape[2:]
        check_size(height, width)
        if not images.amin().isfinite() or not images.amax().isfinite():
            raise ValueError("got an image with NaN or infinity, expected sRGB in [0, 1]")
        is_greyscale = len(colours) == 1 or (
            detect_greyscale and all(torch.equal(colours[0], channel) for channel in colours[1:])
        )
        alpha_fields = (0, b"") if alpha is None else encode_alpha(alpha)
        template = CodedFile(height, width, 0, b"", b"", is_greyscale, *alpha_fields)
        return images.to(self.log_gains), template

    def _create_encoder(
        self, images: Tensor, templates: Sequence[CodedFile]
    ) -> Callable[[int], list[bytes]]:
        """Does the work that no quality changes, and returns a function of quality hundredths."""
        models, identity = EntropyModels(self.tables), self.identity()
        grid = self._compute_grid(*images.shape[2:])
        with disable_autocast(images):
            latent = self._map_windows(self.encoder, [self._pad_images(images)], grid)

        def encode_files(hundredths: int) -> list[bytes]:
            quality = latent.new_full((len(latent),), hundredths / 100)
            with disable_autocast(latent):
                refine = functools.partial(self._refine_latent, quality=quality)
                payloads = self._write_payloads(
                    self._map_windows(refine, [latent], grid), quality, models
                )
            fields = {"quality_hundredths": hundredths, "identity": identity}
            return [
                serialize_file(template._replace(payload=payload, **fields))  # type: ignore[arg-type]
                for template, payload in zip(templates, payloads)
            ]

        return encode_files

    def _write_payloads(
        self, latent: Tensor, quality: Tensor, models: EntropyModels
    ) -> list[bytes]:
        writers = [SymbolWriter(models) for _ in latent]
        means = decompose_planes(latent[:, -MEAN_CHANNEL_COUNT:])

        def write_pass(symbols: Tensor, _: Tensor, table_index: Tensor) -> None:
            rows = _split_images(symbols.int(), len(writers))
            indices = _split_images(table_index.round().byte(), len(writers))
            for writer, image_symbols, image_indices in zip(writers, rows, indices):
                writer.write_pass(image_symbols, image_indices)

        for rows, columns in generate_windows(latent.shape[2:], _CONTEXT_TILE_SIZE):
            tile = replace_means(latent[..., rows, columns], means[..., rows, columns])
            self._quantize_latent(tile, quality, exact=True, record_pass=write_pass)
            for writer in writers:
                writer.write_checksum()
        return [writer.get_payload() for writer in writers]

    def _select_codec(self, identity: bytes) -> "Codec":
        """Returns the codec whose weights wrote a file."""
        if identity == (own_identity := self.identity()):
            return self
        if path := SHIPPED_WEIGHTS.get(identity.hex()):
            return _load_shipped_codec(path, self.log_gains.device)
        raise ValueError(
            f"the coded file comes from other weights: got {identity.hex()}, expected "
            f"{own_identity.hex()}; load the weights that wrote it, or upgrade torchvis"
        )

    def _decode_colours(self, files: list[CodedFile]) -> Tensor:
        height, width = files[0].height, files[0].width
        grid = self._compute_grid(height, width)
        quality = self.log_gains.new_tensor([file.quality_hundredths / 100 for file in files])
        check_quality(quality)
        with disable_autocast(quality):
            maps = self._read_payloads([file.payload for file in files], grid, quality)
            maps.insert(0, recompose_planes(maps[0][:, -MEAN_CHANNEL_COUNT:]))
            synthesize = functools.partial(self._synthesize_images, quality=quality)
            return self._map_windows(synthesize, maps, grid)[..., :height, :width]

    def _read_payloads(
        self, payloads: list[bytes], grid: tuple[int, int], quality: Tensor
    ) -> list[Tensor]:
        """Returns the context model's maps over the whole grid."""
        windows = list(generate_windows(grid, _CONTEXT_TILE_SIZE))
        if 8 * min(map(len, payloads)) < CHECKSUM_BIT_COUNT * len(windows):
            raise create_invalid_error()
        models = EntropyModels(self.tables)
        readers = [SymbolReader(models, payload) for payload in payloads]

        def read_pass(prediction: Prediction) -> Tensor:
            table_index = prediction.table_index
            indices = _split_images(table_index.round().byte(), len(readers))
            symbols = np.stack([reader.read_pass(row) for reader, row in zip(readers, indices)])
            return torch.from_numpy(symbols).to(table_index).view(table_index.shape)

        maps: list[Tensor] = []
        for rows, columns in windows:
            size = rows.stop - rows.start, columns.stop - columns.start
            tiles = self.context(size, quality, read_pass, exact=True)
            for reader in readers:
                reader.verify_checksum()
            if len(windows) == 1:
                return tiles
            maps = maps or [x.new_empty(len(x), *grid, x.shape[1]).movedim(3, 1) for x in tiles]
            for whole_map, tile in zip(maps, tiles):
                whole_map[..., rows, columns] = tile
        return maps

    def _compute_grid(self, height: int, width: int) -> tuple[int, int]:
        return math.ceil(height / self.stride), math.ceil(width / self.stride)

    def _map_windows(self, function: Callable, maps: list[Tensor], grid: tuple[int, int]) -> Tensor:
        halo_size = _HALO_SIZES[self.version] // self.stride
        return map_tiles(function, maps, grid, _WINDOW_SIZE // self.stride, halo_size)


def split_alpha(image: Tensor) -> tuple[Tensor, Tensor | None]:
    """Returns one image's grey or RGB channels and its alpha, as floats."""
    is_16_bit = getattr(image, "dtype", None) == torch.uint16
    image = as_float(image.float() / (2**16 - 1) if is_16_bit else image)
    if image.ndim == 4:
        if len(image) != 1:
            raise ValueError(
                f"got a batch of {len(image)} images, expected one; use compress_batch"
            )
        image = image[0]
    return (image[:-1], image[-1]) if image.ndim == 3 and len(image) in (2, 4) else (image, None)


def measure_distance(decoded: Tensor, image: Tensor) -> float:
    """Returns the larger :class:`PerceptualDistance` of ``decoded`` as floats and at 8 bits."""
    from ..quality import PerceptualDistance

    metric = PerceptualDistance().to(image.device)
    return max(float(metric(x, image)) for x in (decoded, (255 * decoded).round() / 255))


@functools.cache
def _load_shipped_codec(path: Path, device: torch.device) -> Codec:
    return Codec.pretrained(path).to(device)


def check_targets(**targets: float | None) -> None:
    """Rejects more than one of ``quality``, ``bpp`` and ``distance``, and an invalid limit."""
    given = {name: value for name, value in targets.items() if value is not None}
    if len(given) > 1:
        raise ValueError(f"got both {' and '.join(given)}, expected at most one of them")
    for name, value in given.items():
        if name != "quality" and not 0 < value < math.inf:
            raise ValueError(f"got {name}={value}, expected a positive number")


def _check_uniform_batch(files: Sequence[CodedFile]) -> None:
    if len(sizes := {(file.height, file.width) for file in files}) > 1:
        raise ValueError(f"got a batch with sizes {sorted(sizes)}, expected one (height, width)")
    if len({file.identity for file in files}) > 1:
        raise ValueError("got a batch of files from different weights; decompress each")


def _to_hundredths(quality: float) -> int:
    check_quality(torch.as_tensor(quality))
    return round(100 * float(quality))


def _split_images(rows: Tensor, image_count: int) -> np.ndarray:
    """Returns a pass's ``(n, c)`` tensor as one flat array per image."""
    return rows.cpu().numpy().reshape(image_count, rows.numel() // image_count)


def _restore_channels(colours: Tensor, file: CodedFile) -> Tensor:
    if file.is_greyscale:
        colours = colours.mean(dim=0, keepdim=True).repeat(3, 1, 1)
    colours = colours.clamp_(0, 1)
    if not file.alpha_depth:
        return colours.contiguous()
    alpha = decode_alpha(file.alpha_data, file.alpha_depth, file.height, file.width)
    return torch.cat([colours, alpha[None].to(colours.device)])
