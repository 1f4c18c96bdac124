"""The information bottleneck's training run and its data."""

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchvis.data import write_image
from torchvis.training import run
from torchvis.training.bottleneck import InformationBottleneck
from torchvis.training.bottleneck_data import LabelledImages

QUIET = ["--trainer.enable_progress_bar=false", "--trainer.enable_model_summary=false"]


def write_images(directory, subdirectories, count=16):
    """Each subdirectory's images have their own grey level."""
    for index, name in enumerate(subdirectories):
        (directory / name).mkdir(parents=True)
        for number in range(count):
            image = 0.2 * index + 0.1 * torch.rand(3, 8, 10)
            write_image(image, directory / name / f"{number}.png")
    return str(directory)


def test_run_learns_classes_logs_information_plane_and_reloads(tmp_path):
    path = write_images(tmp_path / "images", ["a/x", "a/y", "b/x", "b/y"])
    options = [f"--data.path={path}", "--data.size=8", "--data.held_out=0.25", *QUIET]
    options += ["--trainer.max_steps=30", "--trainer.val_check_interval=15", "--model.code_dim=2"]
    options += ["--model.attribute_weight=0.1", "--trainer.accelerator=cpu"]
    model = run("information-bottleneck", [*options, f"--out={tmp_path / 'run'}"]).model.eval()

    events = EventAccumulator(str(tmp_path / "run")).Reload()
    assert events.Scalars("train/accuracy")[-1].value > 0.8
    assert {"validation/input_bits", "validation/attribute_bits"} <= set(events.Tags()["scalars"])
    assert len(events.Images("information_plane")) == 2
    restored = InformationBottleneck.load_from_checkpoint(tmp_path / "run" / "last.ckpt", "cpu")
    images = torch.rand(4, 3, 8, 8)
    assert torch.equal(restored.eval()(images), model(images))
    assert restored.trajectory == model.trajectory
    assert torch.load(tmp_path / "run" / "weights.pt").keys() == model.network.state_dict().keys()


def test_labelled_images_use_existing_split(tmp_path):
    data = LabelledImages(write_images(tmp_path, ["train/a", "train/b", "test/b"]), size=4)
    assert data.class_names == ["a", "b"]
    images, labels = next(iter(data.val_dataloader()))
    assert images.shape == (16, 3, 4, 4) and images.min() > 0.35
    assert labels.tolist() == [1] * 16
    assert len(next(iter(data.train_dataloader()))[0]) == 32
    with pytest.raises(ValueError, match="no second label"):
        data.check_attributes()


@pytest.mark.parametrize(
    ("subdirectories", "message"),
    [(["a"], "at least two"), (["a", "b"], "expected 12 of each"), ([""], "has no class")],
)
def test_labelled_images_reject_unusable_directory(subdirectories, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        LabelledImages(write_images(tmp_path / "images", subdirectories, count=2))
