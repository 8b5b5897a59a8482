import numpy as np
import pytest
import torch
from torch.nn import functional as F

from benchmarks.plain import plain_forward
from shearsim.train import WaveDataset, losses
from shearsim.train.muon import Muon, orthogonalised
from shearsim.train.networks.blocks import ModulusHead
from shearsim.train.networks.denoiser import BasicBlock, Denoiser
from shearsim.train.networks.reconstruction import Reconstruction
from shearsim.train.networks.temporal import WINDOWS, ConvLSTM, FourierAttention, window_frames
from shearsim.train.settings import Loss


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def shapes(network, shape, *modules):
    """Of the modules' outputs, without the batch, and then of the network's."""
    found = {}
    for module in modules:
        module.register_forward_hook(lambda m, _, out: found.update({m: tuple(out.shape[1:])}))
    with torch.no_grad():
        output = network.eval()(torch.rand(1, *shape))
    return [found[module] for module in modules], output


def axial_first(sizes):
    return [(*size[:-2], size[-1], size[-2]) for size in sizes]


def test_a_region_has_the_papers_shapes():
    net = Reconstruction()
    found, output = shapes(net, (70, 168, 16), *net.encoder, *net.temporal, net.decoder)
    assert axial_first(found) == [
        *[(16, 35, 84, 8), (32, 17, 42, 4), (64, 17, 21, 2)],
        *[(16, 84, 8), (32, 42, 4), (64, 21, 2)],
        (16, 168, 16),
    ]
    assert output.shape == (1, 168, 16)


def test_a_patch_has_the_shapes_of_table_1():
    net = Reconstruction(patches=True)
    found, output = shapes(net, (70, 63, 10), *net.encoder, *net.temporal, net.trim, net.decoder)
    assert axial_first(found) == [
        *[(16, 35, 21, 5), (32, 17, 7, 3), (64, 17, 7, 2)],
        *[(16, 21, 5), (32, 7, 3), (64, 7, 2)],
        *[(16, 21, 4), (16, 21, 4)],
    ]
    assert output.shape == (1, 21, 4)


def test_the_denoiser_has_resnet_34s_stages_and_the_papers_shapes():
    net = Denoiser()
    parts = *net.encoder, net.foreground_decoder, net.background_decoder, net.fusion
    found, output = shapes(net, (168, 40), *parts)
    assert found == [(64, 84, 20), (128, 42, 10), (256, 21, 5), *[(64, 168, 40)] * 3]
    assert [sum(isinstance(m, BasicBlock) for m in stage) for stage in net.encoder] == [3, 4, 6]
    assert {image.shape for image in output} == {(1, 168, 40)}


def test_sizes_that_do_not_halve_are_kept():
    assert Reconstruction(2)(torch.rand(2, 9, 13, 5)).shape == (2, 13, 5)
    assert Denoiser(2)(torch.rand(2, 13, 5)).mask.shape == (2, 13, 5)


def test_six_windows_spread_evenly_over_the_sequence():
    assert window_frames(35) == [range(start, start + 10) for start in (0, 5, 10, 15, 20, 25)]
    assert window_frames(17) == [range(start, start + 5) for start in (0, 2, 5, 7, 10, 12)]
    for frames in range(2, 200):
        assert set().union(*window_frames(frames)) == set(range(frames))


@pytest.mark.parametrize("training", [True, False])
def test_outputs_and_gradients_equal_those_of_plain_loops(training):
    net, movie = Reconstruction(3).double(), torch.rand(2, 22, 24, 8, dtype=torch.float64)
    net(movie)  # Moves the running statistics off their first values.
    net.train(training)
    outputs = net(movie), plain_forward(net, movie)
    torch.testing.assert_close(*outputs, rtol=1e-10, atol=1e-12)
    gradients = (torch.autograd.grad(out.square().sum(), net.parameters()) for out in outputs)
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-10)


def test_on_one_pixel_each_window_is_pytorchs_lstm():
    layer, sequence = ConvLSTM(3), torch.randn(5, 2, WINDOWS, 3, 1, 1)
    found = torch.stack(layer(list(sequence)))[..., 0, 0]
    weights = layer.gates.weight[..., 1, 1].view(WINDOWS, 4, 3, 6)[:, [0, 1, 3, 2]].flatten(1, 2)
    biases = layer.gates.bias.view(WINDOWS, 4, 3)[:, [0, 1, 3, 2]].flatten(1)
    for window, lstm in enumerate(torch.nn.LSTM(3, 3) for _ in range(WINDOWS)):
        values = *weights[window].chunk(2, 1), biases[window], torch.zeros(12)
        lstm.load_state_dict(dict(zip(lstm.state_dict(), values, strict=True)))
        torch.testing.assert_close(found[:, :, window], lstm(sequence[:, :, window, :, 0, 0])[0])


def test_fourier_attention_follows_equations_22_to_25():
    block, x = FourierAttention(4).eval().requires_grad_(False), torch.randn(2, 4, 5, 6)
    a, lateral = np.arange(5), np.arange(6)
    down, across = (np.exp(-2j * np.pi * np.outer(n, n) / len(n)) for n in (a, lateral))
    spectrum = torch.tensor(np.abs(down @ block.before(x).numpy() @ across), dtype=torch.float32)
    pooled = block.after(spectrum).mean((2, 3))
    weights = block.excite.excite(F.relu(block.excite.squeeze(pooled))).sigmoid()
    torch.testing.assert_close(block(x), x + x * weights[..., None, None])


@pytest.mark.parametrize("gain", [1e-6, 50])
def test_the_first_stage_ignores_gain_and_offset(gain):
    net, movie = Reconstruction(2).eval(), torch.rand(1, 12, 16, 8)
    torch.testing.assert_close(net(gain * (movie - 3)), net(movie))


def test_a_head_that_is_zero_everywhere_still_learns():
    head = ModulusHead(2)
    torch.nn.init.constant_(head.bias, -5)
    output = head(torch.rand(1, 2, 4, 4))
    losses.absolute_error(output, torch.eye(4)[None]).backward()
    assert not output.any()
    assert head.bias.grad == -0.25


def denoiser_loss(net, first_stage, modulus, mask, **weights):
    return sum(
        losses.compound_terms(net(first_stage), modulus, mask, 6.0, Loss(**weights)).values()
    ).mean()


@pytest.mark.parametrize("kind", ["region", "patch", "denoiser"])
def test_every_parameter_gets_a_gradient(kind):
    if kind == "denoiser":
        net, images = Denoiser(4), torch.rand(3, 4, 16, 16)
        denoiser_loss(net, images[0], images[1], images[2].round()).backward()
    else:
        net = Reconstruction(4, patches=kind == "patch")
        net(torch.rand(3, 16, *((63, 10) if kind == "patch" else (16, 16)))).mean().backward()
    assert [name for name, p in net.named_parameters() if p.grad is None or not p.grad.any()] == []
    if kind != "denoiser":
        assert net.temporal[0].layers[0].gates.weight.grad.view(WINDOWS, -1).any(1).all()


def test_mixed_precision_gives_float32_maps_close_to_the_exact_ones():
    first, second, movie = Reconstruction(2), Denoiser(2), torch.rand(2, 8, 16, 8)
    exact = first(movie), *second(movie[:, 0])
    with torch.autocast("cpu", torch.bfloat16):
        mixed = first(movie), *second(movie[:, 0])
    torch.testing.assert_close(mixed, exact, rtol=0, atol=0.02)
    sum(image.sum() for image in mixed).backward()
    assert all(p.grad.isfinite().all() for net in (first, second) for p in net.parameters())


@pytest.fixture(scope="module")
def few(undisturbed):
    """Three regions with a plain inclusion, cut to 24 rows about it."""
    items = WaveDataset(undisturbed, fixed=True)
    best = sorted(items, key=lambda item: -item["modulus"].std())[:9:3]
    tops = [min(max(int(item["mask"].sum(1).argmax()) - 12, 0), 18) for item in best]
    cut = [
        [v[..., top : top + 24, :] for v in i.values()] for i, top in zip(best, tops, strict=True)
    ]
    movie, modulus, mask = map(torch.stack, zip(*cut, strict=True))
    return movie[:, ::3], modulus / 100, mask


def overfit(net, loss, steps):
    optimizer = Muon(net)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / steps)
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def test_the_first_stage_overfits_a_few_regions(few):
    (movie, modulus, mask), net = few, Reconstruction(4)
    overfit(net, lambda: losses.absolute_error(net(movie), modulus).mean(), 80)
    flat = (modulus - modulus.flatten(1).median(1).values[:, None, None]).abs()
    error = (net(movie) - modulus).abs()
    assert error.mean() < 0.4 * flat.mean()
    assert error[mask > 0].mean() < 0.3 * flat[mask > 0].mean()


def test_the_denoiser_overfits_a_few_maps(few):
    (_, modulus, mask), net = few, Denoiser(8)
    rough = modulus + 0.05 * torch.randn_like(modulus)
    # With the variation term, the loss is least for blurred edges, not for the truth.
    overfit(net, lambda: denoiser_loss(net, rough, modulus, mask, variation=0), 200)
    output = net(rough)
    assert (output.modulus - modulus).abs().mean() < 0.3 * (rough - modulus).abs().mean()
    assert losses.overlap(output.mask.round(), mask).min() > 0.9
    assert (output.foreground - modulus)[mask > 0].abs().mean() < 0.1 * modulus[mask > 0].mean()


def test_muons_step_has_the_gradients_singular_vectors_and_even_values():
    matrices = torch.randn(3, 8, 20) * torch.logspace(-1, 0, 8)[:, None]
    u, _, vt = torch.linalg.svd(matrices, full_matrices=False)
    values = u.mT @ orthogonalised(matrices) @ vt.mT
    torch.testing.assert_close(values, values * torch.eye(8), rtol=0, atol=1e-4)
    assert (values.diagonal(dim1=1, dim2=2) - 0.95).abs().max() < 0.3
