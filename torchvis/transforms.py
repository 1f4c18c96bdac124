"""Transforms for torchvision's v2 pipelines."""

from typing import Any, override

import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from ._utils.checks import ValueRange
from ._utils.files import PathLike
from .layers.front_end.module import PerceptualFrontEnd

__all__ = ["AdaptViewingConditions"]


class AdaptViewingConditions(v2.Transform):
    """Applies :class:`~torchvis.PerceptualFrontEnd` to the images and videos of a sample.

    PIL images and tensors ``(..., C, H, W)`` with 1 or 3 channels keep their type, shape and
    dtype, and each frame is adapted independently. A PIL image keeps its alpha channel; a palette
    or another colour space becomes RGB. Boxes, masks, key points and labels pass through.

    Arguments:
        value_range: ``(black, white)`` of float inputs, or ``"imagenet"``; by default [0, 1].
        weights: A file of parameters, as for :class:`~torchvis.PerceptualFrontEnd`.

    >>> sample = {"image": Image.new("RGB", (32, 24)), "label": 3}
    >>> AdaptViewingConditions()(sample)
    {'image': <PIL.Image.Image image mode=RGB size=32x24 at ...>, 'label': 3}
    """

    def __init__(self, value_range: ValueRange = None, weights: PathLike | None = None) -> None:
        super().__init__()
        self.float_front_end = PerceptualFrontEnd(value_range=value_range, weights=weights)
        # Integers always span their dtype, whatever the range of floats.
        self.integer_front_end = PerceptualFrontEnd(weights=weights)

    @override
    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if isinstance(inpt, Image.Image):
            return self._adapt_pil_image(inpt)
        if isinstance(inpt, tv_tensors.Image | tv_tensors.Video):
            return tv_tensors.wrap(self._adapt_tensor(inpt.as_subclass(Tensor)), like=inpt)
        return inpt if isinstance(inpt, tv_tensors.TVTensor) else self._adapt_tensor(inpt)

    def _adapt_tensor(self, images: Tensor) -> Tensor:
        batch = images.flatten(0, -4) if images.ndim > 3 else images
        if images.is_floating_point():
            adapted = self.float_front_end(batch)
        else:
            adapted = self.integer_front_end(batch)
        if images.shape[-3] == 1:
            adapted = adapted.mean(-3, keepdim=True)
        if images.dtype == torch.uint8:
            adapted = adapted.mul(255).round_().to(torch.uint8)
        return adapted.reshape(images.shape)

    def _adapt_pil_image(self, image: Image.Image) -> Image.Image:
        if image.mode.startswith(("I", "F")):
            raise ValueError(
                f"got a PIL image of mode {image.mode}, expected 8 bits per channel; "
                "read the file with torchvis.read_image, which keeps its depth"
            )
        mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
        source = image.convert("RGBA") if image.has_transparency_data else image
        pixels = v2.functional.pil_to_tensor(source.convert(mode))
        adapted = v2.functional.to_pil_image(self._adapt_tensor(pixels))
        if image.has_transparency_data:
            adapted.putalpha(source.getchannel("A"))
        return adapted
