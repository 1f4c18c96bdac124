import lightning
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from mixing_network import TOTAL_CORRELATION, create_mixing_network
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models.resnet import Bottleneck

from torchvis.training import InformationMonitor
from torchvis.training.information_plane import draw_information_plane


class Model(lightning.LightningModule):
    """Keeps its weights, so that every recording has the same true values."""

    def __init__(self, net, call=lambda net, x: net(x)):
        super().__init__()
        self.net, self.call, self.offset = net, call, nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        x = batch[0] if isinstance(batch, list) else batch
        return self.call(self.net, x).float().mean() + self.offset

    def validation_step(self, batch):
        self.net(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


@pytest.fixture
def fit(tmp_path):
    """Trains with a monitor, and returns the TensorBoard events."""

    def fit_model(model, monitor, *loaders, ckpt_path=None, **options):
        logger = TensorBoardLogger(tmp_path, version=0)
        options = {"max_epochs": 1, "accelerator": "cpu", "log_every_n_steps": 1} | options
        quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(logger=logger, callbacks=monitor, devices=1, **quiet, **options)
        trainer.fit(model, *loaders, ckpt_path=ckpt_path)
        assert not any(module._forward_hooks for module in model.modules())
        return EventAccumulator(logger.log_dir).Reload()

    return fit_model


def make_labelled_loader(separation, count=400, width=2):
    labels = torch.arange(count) % 2
    x = torch.randn(count, width) + separation * labels[:, None]
    return DataLoader(TensorDataset(x, labels), 50, shuffle=True)


def test_monitor_logs_to_tensorboard(fit):
    monitor = InformationMonitor(["net.0"], every_n_steps=3, noise=0.01, samples=2000)
    events = fit(Model(create_mixing_network()), monitor, DataLoader(torch.randn(24, 3, 16, 16), 4))
    scalars = events.Scalars("total_correlation/net.0")
    assert [event.step for event in scalars] == [2, 5]
    assert scalars[0].value == pytest.approx(TOTAL_CORRELATION, abs=0.15)
    assert not events.Tags()["images"]


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ({"val_check_interval": 1}, lambda net, x: net(x)),
        ({"accumulate_grad_batches": 2, "precision": "bf16-mixed"}, lambda net, x: net(x)),
        ({}, lambda net, x: checkpoint(net, x, use_reentrant=False)),
    ],
    ids=["validation", "accumulation", "checkpointing"],
)
def test_monitor_records_training_batches_only(fit, options, call):
    monitor = InformationMonitor(["net.0"], noise=0.01, samples=4000, method="gaussian")
    training, validation = (
        torch.randn(16, 3, 16, 16),
        torch.randn(16, 1, 16, 16).expand(-1, 3, -1, -1),
    )
    loaders = (DataLoader(x, 4) for x in (training, validation))
    events = fit(Model(create_mixing_network(), call), monitor, *loaders, **options)
    [scalar] = events.Scalars("total_correlation/net.0")
    assert scalar.value == pytest.approx(TOTAL_CORRELATION, abs=0.15)
    assert not any("#" in tag for tag in events.Tags()["scalars"])


def test_monitor_records_a_compiled_network(fit):
    monitor = InformationMonitor(["net.0"], 3, noise=0.01, samples=2000, method="gaussian")
    model = Model(create_mixing_network())
    model.net.compile(backend="eager", fullgraph=True)
    events = fit(model, monitor, DataLoader(torch.randn(24, 3, 16, 16), 4))
    values = [event.value for event in events.Scalars("total_correlation/net.0")]
    assert values == pytest.approx([TOTAL_CORRELATION] * 2, abs=0.15)


def test_monitor_logs_each_call_of_a_layer(fit):
    monitor = InformationMonitor(["net.relu"], samples=200, method="gaussian")
    events = fit(Model(Bottleneck(16, 4)), monitor, DataLoader(torch.randn(8, 16, 8, 8), 4))
    assert {"entropy/net.relu", "entropy/net.relu#2", "entropy/net.relu#3"} <= set(
        events.Tags()["scalars"]
    )


def test_monitor_skips_a_layer_that_it_cannot_measure(fit):
    model = Model(nn.Sequential(nn.Identity(), nn.Linear(3, 2)))
    monitor = InformationMonitor(["net.0", "net.1"], 1, samples=100, method="gaussian")
    with pytest.warns(UserWarning, match=r"'net.0'.*channel_dim") as caught:
        events = fit(model, monitor, DataLoader(torch.randn(8, 50, 3), 4))
    assert len(events.Scalars("entropy/net.1")) == 2
    assert sum("channel_dim" in str(warning.message) for warning in caught) == 1


@pytest.mark.filterwarnings("ignore:Checkpoint directory")
def test_information_plane_continues_after_resuming(fit, tmp_path):
    model, loader = (
        Model(nn.Sequential(nn.Identity(), nn.Threshold(100, 0))),
        make_labelled_loader(10),
    )
    first, second = (
        InformationMonitor(["net.0", "net.1"], 8, method="gaussian", samples=400) for _ in range(2)
    )
    fit(model, first, loader)
    events = fit(model, second, loader, max_epochs=2, ckpt_path=next(tmp_path.rglob("*.ckpt")))
    assert events.Scalars("label_information/net.0")[0].value == pytest.approx(1, abs=0.05)
    assert [image.step for image in events.Images("information_plane")] == [8, 16]
    assert second.paths["net.1"] == [(8, 0, 0), (16, 0, 0)]


def test_stored_monitor_state_loads():
    monitor, state = InformationMonitor(), {"paths": {"net.0": [(8, 1.5, 0.5), (16, 1.0, 0.75)]}}
    monitor.load_state_dict(state)  # The layout of version 0.2.
    assert monitor.paths == state["paths"] and monitor.state_dict() == state


def test_repeated_epochs_invent_no_label_information(fit):
    model = Model(nn.Identity(), lambda net, x: net(x + 1e-3 * torch.randn_like(x)))
    monitor = InformationMonitor(samples=2000, method="gaussian")
    events = fit(model, monitor, make_labelled_loader(0, 100, 8), max_epochs=20)
    assert events.Scalars("label_information/net")[0].value < 0.1


def test_information_plane_names_layers_verbatim():
    paths = {"_orig_mod.$a$": [(1, 5.0, 0.1), (2, 4.0, 0.7)], "fc": [(1, 2.0, 0.0)]}
    figure = draw_information_plane(paths)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == list(paths)
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[5.0, 0.1], [4.0, 0.7]]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_monitor_with_mixed_precision_on_cuda(fit):
    monitor = InformationMonitor(samples=400)
    options = {"accelerator": "cuda", "precision": "16-mixed"}
    events = fit(Model(nn.Linear(2, 8)), monitor, make_labelled_loader(10), **options)
    assert events.Scalars("label_information/net")[0].value == pytest.approx(1, abs=0.05)
