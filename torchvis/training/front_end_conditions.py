"""Random views of photographs, and random viewing conditions.

The ranges define the training distribution. Gains are drawn as natural logarithms, and a range
that is then clipped at 0 leaves that fraction of the images without the effect.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers.colour.spaces import decode_srgb, encode_srgb
from ..layers.front_end.conditions import GAMMA, decode_radiance

CLEAN_PROBABILITY = 0.15
# Each other image gets one effect, drawn with these weights, and each of the rest by chance.
EFFECT_WEIGHTS = {
    "illuminant": 1,
    "exposure": 1,
    "shading": 4,
    "haze": 3.5,
    "contrast": 1.2,
    "tone": 1.2,
}
EXTRA_EFFECT_PROBABILITY = 0.03


def _draw_uniform(like: Tensor, low: float, high: float, channel_count: int = 1) -> Tensor:
    return like.new_empty(len(like), channel_count, 1, 1).uniform_(low, high)


def _draw_mask(like: Tensor, probability: float) -> Tensor:
    return (_draw_uniform(like, 0, 1) < probability).to(like.dtype)


def draw_views(photos: Tensor, view_count: int, size: int) -> Tensor:
    """Samples pixels on randomly scaled and shifted grids, and varies their colours slightly.

    Arguments:
        photos: sRGB, ``(B, 3, H, W)``.
        view_count: The number of views of each photograph.
        size: The side length of a view, in pixels.

    Returns:
        ``(B * view_count, 3, size, size)``.
    """
    like = photos.new_empty(len(photos) * view_count)
    scale = _draw_uniform(like, 0.45, 1.2, 2).clamp(max=1).flatten(1)
    scale = torch.lerp(scale[:, :1], scale, 0.3)
    shift = (1 - scale) * _draw_uniform(like, -1, 1, 2).flatten(1)
    scale[:, 0] *= 1 - 2 * _draw_mask(like, 0.5).flatten()
    x, y = (
        torch.linspace(-1, 1, size, device=like.device) * scale[..., None] + shift[..., None]
    ).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[..., None]), -1)
    views = F.grid_sample(
        photos, grid.view(len(photos), -1, size, 2), "nearest", align_corners=True
    )
    views = views.unflatten(2, (view_count, size)).transpose(1, 2).flatten(0, 1)
    # A few photographs must represent many scenes: vary the hues, the saturation and the tone.
    grey = views.mean(1, keepdim=True)
    chroma = torch.lerp(views, views.roll(1, 1), _draw_uniform(like, -0.3, 0.3)) - grey
    views = (grey + chroma * _draw_uniform(like, 0.5, 1.2)).clamp(1e-4, 1)
    views = (views.log() * _draw_uniform(like, -0.25, 0.15).exp()).exp()
    # Published photographs mostly span the range; a crop of one often does not.
    low, high = views.amin((1, 2, 3), keepdim=True), views.amax((1, 2, 3), keepdim=True)
    stretched = (views - low) / (high - low).clamp(min=0.5)
    return torch.lerp(views, stretched, _draw_uniform(like, -0.3, 2).clamp(0, 1))


def _draw_field(like: Tensor) -> Tensor:
    """Returns ``(B, 1, H, W)`` in [0, 1]: a ramp, a cone and noise, with edges of any sharpness."""
    size = like.shape[-1]
    axis = torch.linspace(-1, 1, size, device=like.device)
    angle = _draw_uniform(like, 0, 2 * math.pi)
    field = (angle.cos() * axis + angle.sin() * axis[:, None]) * _draw_uniform(like, -0.4, 1).relu()
    radius = (axis - _draw_uniform(like, -1, 1)).hypot(axis[:, None] - _draw_uniform(like, -1, 1))
    field = field - radius * _draw_uniform(like, -3, 2).relu()
    for cell_count, max_amplitude in ((3, 0.6), (6, 0.4)):
        noise = like.new_empty(len(like), 1, cell_count, cell_count).normal_()
        noise *= _draw_uniform(like, -0.6 * max_amplitude, max_amplitude).clamp(min=0.01)
        basis = F.interpolate(
            torch.eye(cell_count, device=like.device)[None, None],
            (size, cell_count),
            mode="bicubic",
            align_corners=True,
        )[0, 0]
        field = field + basis @ noise @ basis.T
    field = _normalize_range(field) - _draw_uniform(like, 0.25, 0.75)
    return _normalize_range((field * _draw_uniform(like, 0, 4).exp()).sigmoid())


def _normalize_range(field: Tensor) -> Tensor:
    low, high = field.amin((2, 3), keepdim=True), field.amax((2, 3), keepdim=True)
    return (field - low) / (high - low)


def apply_random_conditions(scenes: Tensor) -> Tensor:
    """Returns square sRGB ``scenes`` ``(B, 3, n, n)`` under random conditions, in 8 bits."""
    weights = scenes.new_tensor(list(EFFECT_WEIGHTS.values()))
    chosen = F.one_hot(weights.multinomial(len(scenes), True), len(weights))[..., None, None]
    extra = _draw_uniform(scenes, 0, 1, len(weights)) < EXTRA_EFFECT_PROBABILITY
    is_active = (chosen | extra) * _draw_mask(scenes, 1 - CLEAN_PROBABILITY)
    illuminant, exposure, shading, haze, contrast, tone = is_active.split(1, 1)

    def draw_log_tint(strength: Tensor | float) -> Tensor:
        tint = _draw_uniform(scenes, 0, 1, 3) * strength
        return tint - tint.amax(1, keepdim=True)

    log_gain = illuminant * draw_log_tint(_draw_uniform(scenes, 1, 5))
    log_gain += exposure * (_draw_uniform(scenes, -5.5, 0) + draw_log_tint(1))
    # A second light, dimmer or of another colour, covers a part of the scene.
    depth = _draw_uniform(scenes, -0.7, 5.5).relu()
    second_light = (
        draw_log_tint((4.5 - depth).clamp(min=0.5) * _draw_uniform(scenes, -0.5, 1.3).relu())
        - depth
    ) * shading
    field = _draw_field(scenes)
    # The transition ranges from linear in radiance to nearly linear in its logarithm.
    power = _draw_uniform(scenes, 0, 4).clamp(min=1)
    mixture = torch.lerp((second_light / power).exp(), torch.ones_like(field), field)
    gain = (power * mixture.log() + log_gain).exp()

    near = _draw_uniform(scenes, -2, 0).exp()
    far = near * _draw_uniform(scenes, -2.8, 0.3).exp().clamp(max=1)
    opacity = haze * (1 - torch.lerp(far.clamp(min=0.03), near, _draw_field(scenes)))
    airlight = (
        _draw_uniform(scenes, 0.2, 1.1).clamp(max=1)
        * draw_log_tint(_draw_uniform(scenes, -0.7, 1).relu()).exp()
    )

    # The first quarter of the batch is encoded with sRGB's curve, and the rest with a pure power.
    split = len(scenes) // 4
    radiance = torch.cat([decode_srgb(scenes[:split]), decode_radiance(scenes[split:])])
    radiance = torch.lerp(radiance, airlight, opacity) * gain
    images = torch.cat([encode_srgb(radiance[:split]), (radiance[split:].log() / GAMMA).exp()])

    images = (images.clamp(min=1e-4).log() * (tone * _draw_uniform(scenes, -1.1, 1.3)).exp()).exp()
    pivot = torch.lerp(
        images.mean((2, 3), keepdim=True),
        _draw_uniform(scenes, 0, 1),
        _draw_uniform(scenes, -1, 1).relu(),
    )
    images = torch.lerp(pivot, images, (contrast * _draw_uniform(scenes, -2.6, -0.2)).exp())
    noise = torch.randn_like(images[:1]) * _draw_uniform(scenes, -2, 1.5).relu()
    return (255 * images + noise).round().clamp(0, 255) / 255
