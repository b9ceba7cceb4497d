"""The `device` setting, as far as it shows without a GPU."""

import pytest
import torch

from detectors import runner
from detectors.errors import TocsinError
from detectors.network import answer
from stream.replay import replay
from stream.settings import Settings
from stream.workers.pool import Pool


@pytest.mark.parametrize(("device", "chosen"), [("auto", "cuda"), ("cuda", "cuda"), ("cpu", "cpu")])
def test_a_gpu_is_used_unless_the_setting_says_cpu(device, chosen, monkeypatch):
    monkeypatch.setattr(runner, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert runner.Runner(device).device == chosen


@pytest.mark.parametrize("start", [lambda: Pool(device="cuda"), lambda: list(replay([], Settings(device="cuda")))])
def test_cuda_without_a_gpu_is_an_error(start, monkeypatch):
    monkeypatch.setattr(runner, "has_cuda_driver", lambda: False)
    with pytest.raises(TocsinError, match="no NVIDIA driver"):
        start()


def test_networks_score_without_tf32_and_leave_the_callers_choice_alone():
    class Network:
        def infer(self, _):
            during.append(torch.backends.cudnn.rnn.fp32_precision)
            return {}

    during, before = [], torch.backends.cudnn.rnn.fp32_precision
    answer(Network(), "cpu", {})
    assert (during, torch.backends.cudnn.rnn.fp32_precision) == (["ieee"], before)
