import numpy as np
import pytest
import torch

from detectors.diffusion import layers
from detectors.diffusion.device import Batcher, pad, padded_shape, unpad
from detectors.diffusion.masks import pose, scoring_mask
from detectors.diffusion.tfcid import FrequencyStream, contrast, symmetric_kl
from detectors.errors import TocsinError
from detectors.network import to_tensors
from detectors.registry import network_class, settings_of
from tests.support.scoring import noise, series

CPU = torch.device("cpu")
SAMPLED = {"steps": 3, "samples": 2, "start": "noise"}
VARIANTS = [
    ("curriculum", {}),
    ("curriculum", SAMPLED | {"guided": False, "channel_masks": False}),
    ("tfcid", {}),
    ("tfcid", SAMPLED | {"sampler": "ddpm", "unconditional": True}),
]
variants = pytest.mark.parametrize(("detector", "changes"), VARIANTS)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def network_of(detector, changes):
    """With random weights throughout: the output layers of a new network are silent."""
    torch.manual_seed(0)
    network = network_class(detector)(settings_of(detector, settings_of(detector, {}).TINY | changes))
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.15)
    return network.eval().requires_grad_(False)


def windows_for(network, count=5, slots=6):
    torch.manual_seed(count)
    cells = torch.randn(count, 3, network.settings.window, slots)
    cells[:, 0][torch.rand(cells[:, 0].shape) < 0.1] = torch.nan
    cells[:, 1:] *= ~cells[:, :1].isnan()
    traits = torch.rand(count, slots, 3)
    traits[..., 0] = torch.arange(slots) % 2
    return {"cells": cells, "traits": traits, "seed": torch.arange(count) + 2**40}


def assert_same(one, other, tolerance=1e-4):
    torch.testing.assert_close(one, other, rtol=tolerance, atol=tolerance, check_device=False)


def test_each_family_of_masks_hides_every_observed_cell_once():
    network = network_of("curriculum", {})
    inputs = {name: tensor.expand(4, *tensor.shape[1:]) for name, tensor in windows_for(network, 1).items()}
    hide = scoring_mask(torch.arange(4), inputs["traits"], network.settings)
    hidden = pose(inputs["cells"], inputs["traits"], torch.arange(4), hide, network.settings).hidden
    for family in hidden.split(2):
        assert torch.equal(family.sum(0) == 1, ~inputs["cells"][0, 0].isnan())


@variants
def test_a_value_has_no_part_in_its_own_imputation(detector, changes):
    network = network_of(detector, changes)
    inputs = windows_for(network)
    inputs["cells"][:, 0, 9, 2] = 0
    before = network.infer(inputs)["imputed"]
    # The other side's peer guesses are made from it.
    inputs["cells"][:, 0, 9, 2], inputs["cells"][:, 2, 9, 1::2] = 5, 5
    after = network.infer(inputs)["imputed"]
    assert torch.equal(after[:, :, 9, 2], before[:, :, 9, 2])
    assert not torch.equal(after[:, 0, :, 2], before[:, 0, :, 2])


@variants
def test_padding_to_a_graphs_shape_changes_nothing(detector, changes):
    network = network_of(detector, changes)
    inputs, shape = windows_for(network), padded_shape(5, 6, 4096)
    assert shape == (8, 16)
    assert_same(unpad(network.impute(pad(inputs, *shape)), 5, 6), network.impute(inputs))


def test_imputing_never_reads_a_result_back_from_the_device():
    """A CUDA graph allows no such read. Tensors on the meta device have no content, so any would raise."""
    network = network_of(*VARIANTS[3])
    inputs = {name: tensor.to("meta") for name, tensor in windows_for(network).items()}
    assert network.to("meta").impute(inputs)["imputed"].shape == (5, 2, 16, 6)


def test_batches_are_halved_for_good_when_memory_runs_out():
    network, sizes, room = network_of("curriculum", {}), [], 5

    def impute(batch):
        sizes.append(len(batch["seed"]))
        if sizes[-1] > room:
            raise torch.OutOfMemoryError
        return network.impute(batch)

    batcher, inputs = Batcher(impute), windows_for(network, 14)
    for _ in range(2):
        assert_same(batcher(inputs, 1), network.impute(inputs))
    assert sizes == [14, 8, 4, 4, 4, 2, 4, 4, 4, 2]
    room = 0
    with pytest.raises(TocsinError, match="one window does not fit"):
        batcher(inputs, 1)


@pytest.mark.gpu
@needs_cuda
@variants
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("float16", 0.05)])
def test_the_gpu_agrees_with_the_cpu(detector, changes, precision, tolerance):
    on_cpu, on_gpu = (network_of(detector, changes | {"gpu_precision": precision}) for _ in range(2))
    on_gpu.cuda()
    # The second and the last reuse the first one's graph.
    for count in (5, 7, 40, 3):
        inputs = windows_for(on_cpu, count)
        with torch.inference_mode():
            answer = on_gpu.infer({name: tensor.cuda() for name, tensor in inputs.items()})
        assert_same(answer, on_cpu.infer(inputs), tolerance)


def batch_for(network, device=CPU):
    history = series({f"c{channel}": noise(300, channel) for channel in range(20)})
    history.values[::3, 0] = np.nan
    return to_tensors(network.train().dataset([history], [history]).draw(np.random.default_rng(0), False, 1), device)


@pytest.mark.gpu
@needs_cuda
@variants
def test_the_gpu_has_the_same_training_loss(detector, changes):
    network = network_of(detector, changes)
    on_cpu = network.loss(batch_for(network), 1)
    assert_same(network.cuda().loss(batch_for(network, torch.device("cuda")), 1), on_cpu, 0.05)


@pytest.mark.parametrize(("progress", "stage", "share"), [(0.3, 0, 0.1), (0.6, 1, 0.3), (0.7, 2, 0.5)])
def test_the_curriculum_hides_more_and_adds_more_noise(progress, stage, share):
    network = network_of("curriculum", {"curriculum_share": 2 / 3, "batch": 200})
    seen, denoise = [], network.denoise
    network.denoise = lambda *given: seen.extend(given) or denoise(*given)
    network.loss(batch_for(network), progress)
    task, _, level, seen_stage = seen
    assert seen_stage == stage
    assert (task.hidden.sum() / (task.hidden + task.visible).sum()).item() == pytest.approx(share, abs=0.03)
    assert level.max().item() == pytest.approx((stage + 1) / 3, abs=0.002)


@variants
def test_missing_values_are_left_out_of_the_loss(detector, changes):
    network = network_of(detector, changes)
    batch = batch_for(network)
    before, missing = network.loss(batch, 1), batch["cells"][:, 0].isnan()
    batch["target"][missing], batch["noise"][missing] = 100, 100
    assert network.loss(batch, 1) == before


@pytest.mark.parametrize(("detector", "least", "most"), [("curriculum", 6.5e6, 7.5e6), ("tfcid", 1.2e6, 1.8e6)])
def test_the_paper_presets_have_the_published_size_and_train(detector, least, most):
    network = network_class(detector)(settings_of(detector, {"batch": 1}, "paper"))
    assert least < sum(weights.numel() for weights in network.parameters()) < most
    network.loss(batch_for(network), 1).backward()
    assert 0 < torch.nn.utils.clip_grad_norm_(network.parameters(), 1) < torch.inf


def test_the_weakest_frequencies_are_replaced():
    stream, turns = FrequencyStream(settings_of("tfcid", {"masked_frequencies": 0.9})), torch.arange(16) * torch.pi / 8
    strong, weak = turns.sin()[None, :, None], 0.2 * (3 * turns).sin()[None, :, None]
    assert_same(stream.cleaned(strong + weak), strong)


def test_the_gradient_is_reversed_for_the_temporal_stream_alone():
    streams = [torch.randn(3, 8, requires_grad=True) for _ in range(2)]
    plain = torch.autograd.grad(symmetric_kl(*streams).sum(), streams)
    assert_same(torch.autograd.grad(contrast(*streams, 0.5).sum(), streams), (-0.5 * plain[0], plain[1]))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hop": 30}, "window"),
        ({"samples": 4}, "start=noise"),
        ({"steps": 1001}, "at most 1000"),
        ({"heads": 3}, "heads"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(changes, cause):
    with pytest.raises(TocsinError, match=cause):
        settings_of("curriculum", changes)


@pytest.mark.parametrize("has_bias", [False, True])
def test_attention_is_given_no_more_sequences_than_cuda_takes(has_bias, monkeypatch):
    torch.manual_seed(0)
    layer, tokens, sizes = layers.EncoderLayer(8, 2, 16).eval(), torch.randn(25, 6, 8), []
    bias, fused = torch.randn(25, 6) if has_bias else None, layers.functional.scaled_dot_product_attention
    whole = layer(tokens, bias)
    monkeypatch.setattr(layers, "MOST_SEQUENCES", 10)
    monkeypatch.setattr(
        layers.functional, "scaled_dot_product_attention", lambda *given: sizes.append(len(given[0])) or fused(*given)
    )
    torch.testing.assert_close(layer(tokens, bias), whole)
    assert sizes == [10, 10, 5]
