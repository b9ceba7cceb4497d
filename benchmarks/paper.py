"""The `paper` presets in float16, beside eager float32 torch on the same device, at equal steps and samples.

python -m benchmarks.paper [--windows N ...] [--rounds N]

It is meant for a GPU, and needs no Kafka or files. On a CPU both sides do the same work, at seconds a window.
"""

import argparse
import statistics
import time

import torch

from detectors.network import best_device
from detectors.registry import network_class, settings_of

# The curriculum paper's width, and that of the Server Machine Dataset.
CHANNELS = {"curriculum": 64, "tfcid": 38}


def median_ms(work, inputs, rounds):
    """Wall time, until the answer is back from the device."""
    on_gpu, times_ms = inputs["seed"].is_cuda, []
    # A GPU's first round loads kernels, and captures the graph.
    for _ in range(rounds + on_gpu):
        began = time.perf_counter()
        work(inputs)["imputed"].cpu()
        times_ms.append((time.perf_counter() - began) * 1000)
    return statistics.median(times_ms[on_gpu:])


@torch.inference_mode()
def compare(detector, counts, rounds, device):
    # Speed does not depend on the weights.
    ours, eager = (
        network_class(detector)(settings_of(detector, changes, "paper")).eval().to(device)
        for changes in ({"gpu_precision": "float16"}, {"gpu_precision": "float32"})
    )
    for count in counts:
        inputs = {
            "cells": torch.randn(count, 3, ours.settings.window, CHANNELS[detector], device=device),
            "traits": torch.ones(count, CHANNELS[detector], 3, device=device),
            "seed": torch.arange(count, device=device),
        }
        ours_ms, eager_ms = (median_ms(work, inputs, rounds) / count for work in (ours.infer, eager.impute))
        print(f"| {detector} | {count} | {ours_ms:,.1f} | {eager_ms:,.1f} | {eager_ms / ours_ms:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    device = best_device()
    on_gpu = device.type == "cuda"
    parser.add_argument("--windows", nargs="+", type=int, default=[1, 8, 64] if on_gpu else [1], help="in one call")
    parser.add_argument("--rounds", type=int, default=3 if on_gpu else 1)
    arguments = parser.parse_args()
    print(f"On {torch.cuda.get_device_name() if on_gpu else 'the CPU'}")
    print("| detector | windows a call | ms a window | eager float32 | times as fast |\n|---|---|---|---|---|")
    for detector in CHANNELS:
        compare(detector, arguments.windows, arguments.rounds, device)


if __name__ == "__main__":
    main()
