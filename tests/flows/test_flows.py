import io
import math

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy import stats
from torch import nn
from torch.distributions import Independent, Normal, TransformedDistribution
from torch.testing import assert_close

import torchvis as tv
from torchvis.layers import Chain, Flatten, autograd_log_det


def draw_banana(n):
    x = torch.randn(n, 4, dtype=torch.float64)
    x[:, 1::2] = 0.25 * x[:, 1::2] + x[:, 0::2] ** 2
    return x


def draw_ball(n):
    z = torch.randn(n, 6, dtype=torch.float64)
    return z / z.norm(dim=1, keepdim=True) * torch.rand(n, 1) ** (1 / 6)


def draw_clusters(n):
    centres = torch.tensor([[0.0, 0, 0], [9, 2, -7], [-6, 9, 3], [2, -9, 8], [8, 9, 9]])
    return (centres[torch.randint(5, (n,))] + torch.randn(n, 3)).double()


def draw_student(n):
    return torch.from_numpy(stats.multivariate_t(np.zeros(3), df=3, seed=0).rvs(n))


GAUSSIAN_ENTROPY = math.log(2 * math.pi * math.e) / 2
# The samples, the flow, a step that it must select, and the entropy in nats.
FLOWS = {
    "autoregressive": (
        draw_banana,
        tv.Gaussianizer,
        "autoregressive",
        4 * GAUSSIAN_ENTROPY + 2 * math.log(0.25),
    ),
    "radial": (draw_ball, tv.Gaussianizer, "radial", math.log(math.pi**3 / 6)),
    "mixture": (draw_clusters, tv.Gaussianizer, "mixture", 3 * GAUSSIAN_ENTROPY + math.log(5)),
    "student": (
        draw_student,
        tv.Gaussianizer,
        "mixture",
        stats.multivariate_t([0] * 3, df=3).entropy(),
    ),
    "rbig": (lambda n: torch.rand(n, 3, dtype=torch.float64), tv.RBIG, "marginal", 0.0),
}


@pytest.fixture(scope="module", params=FLOWS)
def fitted(request):
    draw, flow_class, step, entropy = FLOWS[request.param]
    torch.manual_seed(1)
    x, held_out = draw(8000).chunk(2)
    flow = flow_class().fit(x)
    assert any(name.startswith(step) for name, _ in flow.named_children())
    return flow, held_out, entropy


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_flow_satisfies_the_layer_contract(fitted):
    flow, x, _ = fitted
    assert_close(flow.inverse(flow(x)), x, atol=1e-7, rtol=1e-7)
    assert_close(flow.log_det(x[:20]), autograd_log_det(flow, x[:20]))
    assert torch.autograd.gradcheck(flow.inverse, flow(x[:2]).requires_grad_(), fast_mode=True)


def test_flow_matches_the_true_entropy_and_distribution(fitted):
    flow, x, entropy = fitted
    assert -flow.log_prob(x).mean() == pytest.approx(entropy, abs=0.12)
    assert stats.ks_2samp(flow.sample(4000).sum(1), x.sum(1)).statistic < 0.05


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_distant_samples_are_finite_distinct_and_invertible(fitted, dtype):
    flow, x, _ = fitted
    signs = torch.randn(8, x.shape[1]).sign()
    far = (x.mean(0) + x.std(0) * signs * torch.linspace(50, 51, 8)[:, None]).to(dtype)
    z = flow(far.requires_grad_())
    flow.log_prob(far).sum().backward()
    assert far.grad.isfinite().all() and len(z.unique(dim=0)) == 8
    assert_close(flow.inverse(z), far, atol=0.05 if dtype == torch.float32 else 1e-6, rtol=0)


def test_state_loads_into_an_unfitted_parent(fitted):
    flow, x, _ = fitted
    file = io.BytesIO()
    torch.save(nn.Sequential(flow).state_dict(), file)
    loaded = nn.Sequential(type(flow)())
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_close(loaded(x), flow(x))
    assert loaded[0].sample(2).shape == (2, x.shape[1])


def test_state_holds_no_training_samples_and_saves_as_safetensors(fitted):
    flow, x, _ = fitted
    state = flow.state_dict()
    assert all(tensor.untyped_storage().nbytes() == tensor.nbytes for tensor in state.values())
    loaded = type(flow)()
    loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
    assert_close(loaded(x[:100]), flow(x[:100]))


def test_fit_rejects_masked_values():
    with pytest.raises(ValueError, match="3 of 100 samples"):
        tv.RBIG().fit(np.ma.masked_array(np.arange(100.0), np.arange(100) < 3))


@pytest.mark.parametrize("flow_class", [tv.RBIG, tv.Gaussianizer])
def test_fit_is_reproducible_and_keeps_the_global_rng_state(flow_class):
    x = draw_banana(300).float()
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        first = flow_class().fit(x)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(first(x), flow_class().fit(x.numpy())(x))


@pytest.mark.parametrize("flow_class", [tv.RBIG, tv.Gaussianizer])
@pytest.mark.parametrize("case", ["constant", "ties", "copy", "outlier", "one column"])
def test_degenerate_samples_give_an_invertible_flow(flow_class, case):
    x = torch.randn(1000, 3, dtype=torch.float64)
    x[:, 0] = {"constant": 1, "ties": x[:, 0].round(), "copy": x[:, 1]}.get(case, x[:, 0])
    x[0, 0] = 1e12 if case == "outlier" else x[0, 0]
    x = x[:, :1] if case == "one column" else x
    flow = flow_class().fit(x)
    assert flow.log_prob(x).isfinite().all()
    assert_close(flow.inverse(flow(x)), x, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(300,), (4, 3, 8, 10)])
def test_flow_accepts_vectors_and_feature_maps(shape):
    x = torch.rand(shape, dtype=torch.float64)
    flow = tv.RBIG().fit(x)
    assert flow(x).shape == shape
    assert_close(flow.inverse(flow(x)), x)
    assert_close(flow.log_det(x[:2]), autograd_log_det(flow, x[:2]))


def test_flow_rejects_unfitted_use_and_wrong_widths():
    for use in (lambda f: f(torch.randn(5, 2)), lambda f: f.sample(3)):
        with pytest.raises(ValueError, match="call fit"):
            use(tv.RBIG())
    with pytest.raises(ValueError, match=r"expected \(N, 2\)"):
        tv.RBIG().fit(torch.randn(100, 2))(torch.randn(5, 3))


@pytest.fixture(scope="module")
def density():
    # The patches have Gaussian responses, which RBIG models exactly. On photographs its own misfit,
    # a KS statistic of 0.075 that varies with the rounding of its rotations, would hide any error.
    pathway = tv.Pathway(2, learnable=True)
    cones = tv.data.draw_patches(tv.data.find_scenes(), 1000, size=2).cones
    std, mean = torch.std_mean(pathway(tv.layers.LMS().inverse(cones)).detach(), 0)
    noise = torch.randn(4000, *mean.shape, generator=torch.Generator().manual_seed(1))
    responses = mean + std * noise / 5
    patches = pathway.inverse(responses[pathway.in_range(responses)]).detach()
    return Chain(pathway, Flatten(), tv.RBIG()).fit(patches), patches


def test_chain_samples_match_the_training_distribution(density):
    chain, patches = density
    samples = chain.sample(2000).detach()
    assert samples.shape == (2000, 3, 2, 2) and samples.isfinite().all()
    # Two sets of these sizes from one distribution exceed 0.053 once in a thousand times.
    assert stats.ks_2samp(samples.mean((1, 2, 3)), patches.mean((1, 2, 3))).statistic < 0.053


def test_gaussianizer_chain_samples_match_photograph_patches():
    cones = tv.data.draw_patches(tv.data.find_scenes(), 8000, size=2).cones
    patches = tv.layers.LMS().inverse(cones)
    samples = Chain(tv.Pathway(2), Flatten(), tv.Gaussianizer()).fit(patches).sample(2000)
    assert stats.ks_2samp(samples.mean((1, 2, 3)), patches.mean((1, 2, 3))).statistic < 0.08


def test_chain_is_a_torch_distribution(density):
    chain, patches = density
    base = Independent(Normal(torch.zeros(12), 1), 1)
    distribution = TransformedDistribution(base, chain.as_transform((3, 2, 2)).inv)
    assert distribution.event_shape == (3, 2, 2)
    assert_close(distribution.log_prob(patches[:50]), chain.log_prob(patches[:50]))


def test_chain_trains_by_maximum_likelihood(density):
    patches, chain = density[1][:500], tv.Pathway(2, learnable=True)
    before, optimiser = chain.log_prob(patches).mean(), torch.optim.Adam(chain.parameters(), 0.05)
    for _ in range(20):
        optimiser.zero_grad()
        (-chain.log_prob(patches).mean()).backward()
        optimiser.step()
    assert chain.log_prob(patches).mean() > before + 3
