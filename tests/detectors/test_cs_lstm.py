import msgspec
import numpy as np
import pytest
import torch

from detectors.cs_lstm.branches import Branch
from detectors.cs_lstm.dataset import denoised_targets
from detectors.cs_lstm.network import CsLstm, WindowLstm
from detectors.model import Model
from detectors.network import answer
from detectors.registry import settings_of, shipped_model
from detectors.runner import Runner
from stream.engine.engine import Engine
from stream.log_records import Switch
from stream.replay import replay, samples_of
from stream.settings import Settings
from tests.support.scoring import DAY, MINUTE_MS, START_MS, Result, daily, noise, runner, score, series
from trainer.fit import fit


@pytest.mark.parametrize("fft", [True, False])
def test_resuming_runs_of_unequal_length_matches_the_lstm_that_was_trained(fft):
    torch.manual_seed(0)
    lstm, runs = WindowLstm(Branch(5, 2, 8, fft, 12, 0, 0)), [4 * torch.randn(length, 21) for length in (9, 2, 30)]
    h, c = torch.zeros(3, 12), torch.zeros(3, 12)
    with torch.no_grad():
        whole = [lstm(run[None])[0][0] for run in runs]
        heads = lstm.resume(torch.stack([run[0] for run in runs]), torch.arange(4), h, c)
        tails = lstm.resume(torch.cat([run[1:] for run in runs]), torch.tensor([0, 8, 9, 38]), h, c)
    torch.testing.assert_close(heads, torch.stack([run[0] for run in whole]), atol=1e-5, rtol=0)
    torch.testing.assert_close(tails, torch.cat([run[1:] for run in whole]), atol=1e-5, rtol=0)


def test_each_window_is_read_beside_its_fourier_transform():
    inputs = noise(2 + 2 * 6)
    windows = [(window, np.fft.rfft(window, norm="ortho").view(float)) for window in inputs[2:].reshape(2, 6)]
    expected = np.concatenate([inputs[:2], *windows[0], *windows[1]])
    np.testing.assert_allclose(inputs @ Branch(2, 2, 6, True, 4, 0, 0).expansion(), expected, atol=1e-6)


@pytest.mark.parametrize("changes", [{}, {"fft": False, "context": 5, "block": 8, "seasonal_width": 24}])
def test_numpy_on_a_cpu_answers_as_torch_does(changes):
    settings, answered = settings_of("cs-lstm", changes), []
    torch.manual_seed(0)
    network = CsLstm(settings)
    weights = {name: tensor.normal_(std=0.1).numpy() for name, tensor in network.state_dict().items()}
    about = {"settings": msgspec.to_builtins(settings)}

    def both(model, inputs):
        answered.append((Runner("cpu")(model, inputs), answer(network, "cpu", inputs)))
        return answered[-1][0]

    model = Model.build("random", weights, detector="cs-lstm", **about)
    whole = samples_of([series(daily(rows) + noise(rows), str(rows)) for rows in (90, 400, 17)])
    early = whole.time_ms < START_MS + 70 * MINUTE_MS
    list(replay([whole.take(early), whole.take(~early)], Settings(), model, both))
    assert len(answered) == 2
    for ours, torchs in answered:
        assert ours.keys() == torchs.keys()
        for name, array in torchs.items():
            np.testing.assert_allclose(ours[name], array, rtol=1e-4, atol=1e-4, strict=True)


def test_denoising_shrinks_a_spike_and_leaves_the_rest():
    values = daily(1000) + noise(1000)
    values[500] += 15
    targets = denoised_targets(values)
    assert targets[500] < values[500] - 4
    assert (targets != values).sum() <= 3


@pytest.mark.parametrize(("period", "rows"), [(37, 1400), (211.5, 2800), (DAY, 5 * DAY)])
def test_a_cycle_is_found_from_the_data(period, rows):
    clean = 20 * (np.arange(rows) % period < 0.3 * period) + 10 * np.sin(2 * np.pi * np.arange(rows) / period)
    expected = score(clean + noise(rows)).column("expected")
    assert np.abs(expected - clean)[-rows // 4 :].mean() < 0.9


@pytest.mark.parametrize("spread", [0.01, 1, 300])
def test_the_bounds_are_about_three_deviations(spread):
    result = score(50 + spread * noise(3000))
    assert np.median((result.column("upper") - result.column("lower"))[1000:]) == pytest.approx(6 * spread, rel=0.2)


def test_a_model_of_the_papers_size_takes_over_with_no_new_warm_up():
    history = series(daily(1500) + noise(1500), "pump")
    paper = fit([history], "cs-lstm", settings_of("cs-lstm", {}, "paper"), start=None, steps=3)
    engine = Engine(Settings(), runner(), lambda name: paper)
    engine.process_file_chunk(
        samples_of([history._replace(time_ms=history.time_ms[:1000], values=history.values[:1000])])
    )
    engine.process([Switch("cs-lstm", "cs-lstm@v1")])
    restored = Engine(Settings(), runner(), lambda name: paper)
    rest = [
        samples_of([history._replace(time_ms=history.time_ms[a:b], values=history.values[a:b])])
        for a, b in [(1000, 1200), (1200, 1500)]
    ]
    outputs = [engine.process_file_chunk(rest[0])]
    restored.restore(engine.snapshot())
    after = Result([*outputs, restored.process_file_chunk(rest[1])])
    assert {part.model for output in after.outputs for part in output.scores} == {paper.name}
    assert (after.score > 0).all()
    assert after.alerts == []


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_gpu_agrees_with_the_cpu():
    chunk, model = (
        samples_of([series(daily(900) + noise(900, seed), str(seed)) for seed in range(5)]),
        shipped_model("cs-lstm"),
    )
    cpu, gpu = (Result(list(replay([chunk], Settings(), model, Runner(name)))) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.score, cpu.score, atol=5e-3)
