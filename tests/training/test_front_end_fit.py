import torch
from torch.testing import assert_close

import torchvis as tv
from torchvis.training.front_end import FrontEndFit, compute_restoration_loss
from torchvis.training.front_end_conditions import apply_random_conditions, draw_views


def test_random_conditions_are_8_bit_images_even_of_flat_photographs():
    photos = torch.tensor([0.0, 0.5, 1.0]).view(3, 1, 1, 1).expand(3, 3, 20, 30)
    images = apply_random_conditions(draw_views(photos, 40, 16))
    assert images.shape == (120, 3, 16, 16) and images.min() >= 0 and images.max() <= 1
    assert_close(images, (255 * images).round() / 255)


def test_short_run_reduces_loss_and_exports_weights(tmp_path):
    options = ["--data.size=128", "--data.batch_size=3", "--data.validation_batches=1"]
    options += ["--trainer.max_steps=30", "--trainer.accelerator=cpu", f"--out={tmp_path}"]
    tv.training.run("front-end", options)
    scenes = draw_views(tv.read_image(tv.data.find_images()[0])[None], 32, 64)
    images = apply_random_conditions(scenes)
    modules = (
        FrontEndFit(),
        FrontEndFit.load_from_checkpoint(tmp_path / "last.ckpt", "cpu"),
        tv.PerceptualFrontEnd(weights=tmp_path / "weights.pt"),
    )
    initial, resumed, exported = (
        compute_restoration_loss(images, scenes, module.estimator(images)) for module in modules
    )
    assert_close(exported, resumed)
    assert exported < initial
