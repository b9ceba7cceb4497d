"""The network on a CPU, without torch: its import takes seconds, and its LSTM is slow on one step of many series."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from detectors.base import Arrays
from detectors.compiled import compiled, helper
from detectors.cs_lstm import branches
from detectors.cs_lstm.settings import Settings
from detectors.errors import TocsinError


@helper(fastmath=True, error_model="numpy", forceinline=True)
def _tanh(x: np.float32) -> np.float32:
    # Lambert's continued fraction, which the compiler can vectorise; it is within 2e-6 over the clipped range.
    f = np.float32
    x = min(max(x, f(-7.0)), f(7.0))
    s = x * x
    above = f(13749310575.0) + s * (f(1964187225.0) + s * (f(64324260.0) + s * (f(675675.0) + s * (f(2145.0) + s))))
    below = f(13749310575.0) + s * (f(6547290750.0) + s * (f(413513100.0) + s * (f(7567560.0) + s * (f(45045.0) + s * f(66.0)))))  # fmt: skip  # noqa: E501
    return x * above / below


@compiled(fastmath=True, error_model="numpy", nogil=True)
def _recur(
    gates: np.ndarray,
    bias: np.ndarray,
    feedback: np.ndarray,
    first: np.ndarray,
    h: np.ndarray,
    c: np.ndarray,
    out: np.ndarray,
) -> None:
    width, half = h.shape[1], np.float32(0.5)
    total = np.empty(4 * width, np.float32)
    for run in range(len(first) - 1):
        hidden, cell = h[run], c[run]
        for step in range(first[run], first[run + 1]):
            for gate in range(4 * width):
                total[gate] = gates[step, gate] + bias[gate]
            for unit in range(0, width, 4):
                p, q, r, s = hidden[unit], hidden[unit + 1], hidden[unit + 2], hidden[unit + 3]
                wp, wq, wr, ws = feedback[unit], feedback[unit + 1], feedback[unit + 2], feedback[unit + 3]
                for gate in range(4 * width):
                    total[gate] += p * wp[gate] + q * wq[gate] + r * wr[gate] + s * ws[gate]
            for gate in range(4 * width):
                total[gate] = _tanh(total[gate])
            let_in, keep, fresh, let_out = total, total[width:], total[2 * width :], total[3 * width :]
            for unit in range(width):
                cell[unit] = (half + half * keep[unit]) * cell[unit] + (half + half * let_in[unit]) * fresh[unit]
            for unit in range(width):
                hidden[unit] = (half + half * let_out[unit]) * _tanh(cell[unit])
            for unit in range(width):
                out[step, unit] = hidden[unit]


def _resume(
    inward: np.ndarray,
    bias: np.ndarray,
    feedback: np.ndarray,
    inputs: np.ndarray,
    first: np.ndarray,
    h: np.ndarray,
    c: np.ndarray,
) -> np.ndarray:
    out = np.empty((len(inputs), h.shape[1]), np.float32)
    _recur(inputs @ inward, bias, feedback, first, h, c, out)
    return out


def _lstm(weights: Arrays, name: str, branch: branches.Branch) -> branches.Resume:
    """The transform is linear, so it goes into the input weights; and a sigmoid is a tanh of half the argument."""
    inward, feedback = (weights[f"{name}.lstm.weight_{part}_l0"].T for part in ("ih", "hh"))
    bias = weights[f"{name}.lstm.bias_ih_l0"] + weights[f"{name}.lstm.bias_hh_l0"]
    halve = np.array([0.5, 0.5, 1.0, 0.5], np.float32).repeat(branch.width)
    return partial(_resume, branch.expansion() @ inward * halve, bias * halve, np.ascontiguousarray(feedback * halve))


def _shapes(name: str, branch: branches.Branch) -> dict[str, tuple[int, ...]]:
    width, outputs = branch.width, branch.forecasts + 2
    return {
        f"{name}.lstm.weight_ih_l0": (4 * width, branch.expansion().shape[1]),
        f"{name}.lstm.weight_hh_l0": (4 * width, width),
        f"{name}.lstm.bias_ih_l0": (4 * width,),
        f"{name}.lstm.bias_hh_l0": (4 * width,),
        f"{name}_head.from_state.weight": (width, width),
        f"{name}_head.from_state.bias": (width,),
        f"{name}_head.from_inputs.weight": (width, branch.features),
        f"{name}_head.out.weight": (outputs, width),
        f"{name}_head.out.bias": (outputs,),
    }


class OnCpu:
    def __init__(self, settings: Settings, weights: Arrays) -> None:
        context, seasonal = branches.sizes(settings)
        wanted = _shapes("context", context) | _shapes("seasonal", seasonal)
        found = {name: array.shape for name, array in weights.items()}
        # The compiled loop checks no bounds.
        if misfits := dict(wanted.items() ^ found.items()):
            name = min(misfits)
            raise TocsinError(f"size mismatch for {name}: {found.get(name)}, not {wanted.get(name)}")
        # The products are so small that more threads would mostly wait for each other, at full load.
        threadpool_limits(1, "blas")
        self._weights = {name: array.astype(np.float32) for name, array in weights.items()}
        self._lstms = _lstm(self._weights, "context", context), _lstm(self._weights, "seasonal", seasonal)

    def __call__(self, inputs: Arrays) -> Arrays:
        return branches.answer(np, self._weights, *self._lstms, inputs)
