import time

import numpy as np
import pytest
import torch
from lightning import Trainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.testing import assert_close

import torchvis as tv
from torchvis.compression.codec import VERSION_1_WEIGHTS
from torchvis.training import PhotoCrops, augmentation, run
from torchvis.training.codec import CodecTraining
from torchvis.training.muon import MuonAdam
from torchvis.training.similarity import ms_ssim
from torchvis.training.task_network import TaskFeatures

TINY_OPTIONS = [
    *("--data.size=32", "--data.batch_size=2", "--data.validation_batches=1"),
    *("--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false"),
    *("--trainer.val_check_interval=2", "--trainer.log_every_n_steps=1"),
]


def run_training(output_directory, step_count, *options, config="codec"):
    steps = f"--trainer.max_steps={step_count}"
    return run(config, [*TINY_OPTIONS, f"--out={output_directory}", steps, *options])


def format_layer(name, input_count, output_count):
    sizes = f"in_channels: {input_count}, out_channels: {output_count}, kernel_size: 4, stride: 4"
    return f"{{class_path: torch.nn.{name}, init_args: {{{sizes}}}}}"


def test_training_lowers_loss_logs_and_resumes(tmp_path, image_crop):
    run_training(tmp_path, 2)
    cli = run_training(tmp_path, 16, "--trainer.val_check_interval=14")
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == list(range(16))
    initial_loss, final_loss = (event.value for event in events.Scalars("validation/loss"))
    assert final_loss < 0.99 * initial_loss
    assert {"train/bpp", "quality_50/bpp", "quality_50/psnr"} <= set(events.Tags()["scalars"])
    assert events.Tags()["images"] == ["reconstructions"]
    exported = tv.Codec.pretrained(tmp_path / "codec.pt")
    assert exported.compress(image_crop) == cli.model.codec.compress(image_crop)


def test_custom_transforms_train_and_write_files(tmp_path, image_crop):
    options = (
        f"--model.encoder={format_layer('Conv2d', 3, 8)}",
        f"--model.decoder={format_layer('ConvTranspose2d', 8, 3)}",
    )
    first = run_training(tmp_path, 2, *options).model.codec
    codec = run_training(tmp_path, 4, *options).model.codec.eval()
    assert not torch.equal(first.encoder.weight, codec.encoder.weight)
    loaded = tv.Codec(nn.Conv2d(3, 8, 4, 4), nn.ConvTranspose2d(8, 3, 4, 4))
    loaded.load_state_dict(torch.load(tmp_path / "codec.pt", weights_only=True))
    assert_close(
        loaded.decompress(codec.compress(image_crop)), codec(image_crop).images.clamp(0, 1)
    )


def test_task_network_stays_frozen_and_out_of_checkpoint(tmp_path):
    options = [f"--model.task_network={format_layer('Conv2d', 3, 4)}", "--model.task_layers=null"]
    options += [f"--model.weights={VERSION_1_WEIGHTS}", "--trainer.limit_val_batches=0"]
    module = run_training(tmp_path, 2, *options, config="codec-task").model
    assert EventAccumulator(str(tmp_path)).Reload().Scalars("train/task_information")[0].value > 0
    assert module.task_features.network.weight.grad is None
    loaded = CodecTraining.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    assert loaded.state_dict().keys() == {f"codec.{key}" for key in module.codec.state_dict()}


def test_task_features_precede_in_place_activation_and_keep_batch_norm_statistics():
    network = nn.Sequential(nn.Conv2d(3, 4, 2, 2), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    images = torch.rand(2, 3, 8, 8)
    (features,) = TaskFeatures(network, ["1"], (-1, 1))(images)
    assert_close(features, network[:2](2 * images - 1).flatten(2).mT)
    assert network[1].num_batches_tracked == 0 and not network[1]._forward_hooks
    with pytest.raises(ValueError, match=r"task_layers=\['layer4'\].*0, 1, 2"):
        TaskFeatures(network, ["layer4"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": tv.layers.DCTCSF(), "pretrained": True}, "pretrained"),
        ({"quality_range": (60, 20)}, "quality_range"),
    ],
)
def test_training_rejects_inconsistent_options(options, message):
    with pytest.raises(ValueError, match=message):
        CodecTraining(**options)


def test_learning_rate_decays_with_max_time(monkeypatch):
    module, trainer = (
        CodecTraining(tv.layers.DCTCSF()),
        Trainer(max_time="00:00:01:40", logger=False),
    )
    module.trainer = trainer
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    trainer.callbacks[0].on_train_start(trainer, module)
    monkeypatch.setattr(time, "monotonic", lambda: 65)
    assert module._compute_learning_rate_factor(100, 10**6) == pytest.approx(0.5)


def test_ms_ssim_matches_piq(image):
    piq = pytest.importorskip("piq")
    x = image[None, :, :256, :320]
    y = (x + 0.05 * torch.randn_like(x)).clamp(0, 1)
    expected = piq.multi_scale_ssim(y, x, reduction="none")
    assert_close(ms_ssim(y, x, strides=(1,) * 5), expected, rtol=0, atol=1e-4)
    assert_close(1 - ms_ssim(y, x), 1 - expected, rtol=0.03, atol=0)


def test_optimizer_matches_torch_muon_and_adam():
    actual, expected = (nn.ModuleList(nn.Linear(12, n) for n in (20, 20, 5)) for _ in range(2))
    expected.load_state_dict(actual.state_dict())
    groups = [{"params": [x.weight for x in actual], "orthogonal": True}]
    optimizers = [
        MuonAdam([*groups, {"params": [x.bias for x in actual]}], lr=0.01),
        torch.optim.Muon(
            [x.weight for x in expected], 0.01, weight_decay=0, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.Adam([x.bias for x in expected], 0.01),
    ]
    for _ in range(5):
        for a, b in zip(actual.parameters(), expected.parameters()):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b in zip(actual, expected):
        assert_close(a.bias, b.bias)
        # The weights have moved by about 0.02, through products in bfloat16.
        assert_close(a.weight, b.weight, rtol=0, atol=1e-3)


def test_augmented_crops_are_windows_in_all_orientations():
    images = [torch.arange(3 * h * w).view(3, h, w) + 1000 * h for h, w in [(3, 5), (6, 4)]]
    pixels = torch.cat([image.flatten(1) for image in images], dim=1)
    shapes = torch.tensor([image.shape[1:] for image in images])
    crops = augmentation._cut_crops(pixels, shapes, 2000, 3, torch.Generator().manual_seed(0))
    windows = torch.cat([x.unfold(1, 3, 1).unfold(2, 3, 1).flatten(1, 2) for x in images], dim=1)
    expected = [x.rot90(k, (2, 3)) for x in (windows, windows.mT) for k in range(4)]
    assert torch.equal(crops.unique(dim=0), torch.cat(expected, 1).movedim(1, 0).unique(dim=0))


def test_augmented_batches_are_reproducible_8_bit_images():
    first, second = (next(PhotoCrops(size=32, augment=True).train_dataloader()) for _ in range(2))
    assert torch.equal(first, second) and first.shape == (8, 3, 32, 32)
    assert np.isin(first, np.arange(256, dtype=np.float32) / 255).all() and first.std() > 0.1


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("perceptual", 1),
        ("fidelity", 1),
        ("total_correlation", 1),
        ("neighbour_information", 1),
        ("block_information", -1),
        ("task_information", -1),
        ("task_error", 1),
    ],
)
def test_term_enters_loss_and_reaches_encoder(name, sign, image):
    images, quality = image[None, :, 50:178, 100:228], torch.tensor([60.0])
    losses, gradients = [], []
    for weight in 0, 0.1:
        torch.manual_seed(0)
        options = {"task_network": nn.Conv2d(3, 4, 4, 4), "task_information": 0, name: weight}
        module = CodecTraining(tv.layers.DCTCSF(2, 4), **options)
        loss, terms, coded = module.compute_loss(images.clone().requires_grad_(), quality)
        losses.append(loss)
        gradients.append(torch.autograd.grad(loss, coded.latent)[0])
    assert sign * (losses[1] - losses[0]) / terms[name] > 0
    assert gradients[1].isfinite().all() and not torch.equal(*gradients)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
def test_cuda_training_lowers_loss(tmp_path):
    options = ["--trainer.accelerator=cuda", "--trainer.val_check_interval=20"]
    run_training(tmp_path, 40, *options, "--data.size=64", config="codec-gpu")
    first, last = EventAccumulator(str(tmp_path)).Reload().Scalars("validation/loss")
    assert last.value < first.value
