"""An LSTM over runs of unequal length, each from its own state."""

import numpy as np
import torch
from numba import njit
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

State = tuple[torch.Tensor, torch.Tensor]


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _tanh(x: np.float32) -> np.float32:
    # Lambert's continued fraction, which the compiler can vectorise; it is within 2e-6 over the clipped range.
    f = np.float32
    x = min(max(x, f(-7.0)), f(7.0))
    s = x * x
    above = f(13749310575.0) + s * (f(1964187225.0) + s * (f(64324260.0) + s * (f(675675.0) + s * (f(2145.0) + s))))
    below = f(13749310575.0) + s * (f(6547290750.0) + s * (f(413513100.0) + s * (f(7567560.0) + s * (f(45045.0) + s * f(66.0)))))  # fmt: skip  # noqa: E501
    return x * above / below


@njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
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


class WindowLstm(torch.nn.Module):
    """An LSTM whose input ends in `views` windows of `length` values, each read beside its Fourier transform."""

    def __init__(self, others: int, views: int, length: int, width: int, fft: bool) -> None:
        super().__init__()
        spectrum = torch.view_as_real(torch.fft.rfft(torch.eye(length), norm="ortho")).flatten(1)
        window = torch.cat([torch.eye(length), spectrum], 1) if fft else torch.eye(length)
        self.expand: torch.Tensor
        self.register_buffer("expand", torch.block_diag(torch.eye(others), *[window] * views), persistent=False)
        self.lstm = torch.nn.LSTM(self.expand.shape[1], width, batch_first=True)
        self._folded: tuple[torch.Tensor, np.ndarray, np.ndarray] | None = None

    def forward(self, inputs: torch.Tensor, state: State | None = None) -> tuple[torch.Tensor, State]:
        """Runs of one length, from zero state unless one is given."""
        self._folded = None
        return self.lstm(inputs @ self.expand, state)

    def resume(self, inputs: torch.Tensor, first: torch.Tensor, h: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
        """Run `i` is rows `first[i]:first[i + 1]` of `inputs`, at least one. Advances `h` and `c` in place."""
        if inputs.is_cuda:
            return self.resume_packed(inputs, first, h, c)
        # On a CPU, torch's LSTM costs several times more than this, on the one or two steps per run of a live batch.
        weights, bias, feedback = self._fold()
        out = torch.empty(len(inputs), h.shape[1])
        _recur((inputs @ weights).numpy(), bias, feedback, first.numpy(), h.numpy(), c.numpy(), out.numpy())
        return out

    def resume_packed(
        self, inputs: torch.Tensor, first: torch.Tensor, h: torch.Tensor, c: torch.Tensor
    ) -> torch.Tensor:
        runs = pack_sequence(list((inputs @ self.expand).split(first.diff().tolist())), enforce_sorted=False)
        out, (h[None], c[None]) = self.lstm(runs, (h[None], c[None]))
        return torch.cat(unpack_sequence(out))

    def _fold(self) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
        """The transform is linear, so it goes into the input weights; and a sigmoid is a tanh of half the argument."""
        if self._folded is None:
            inward, feedback, *biases = (weights.detach() for weights in self.lstm.parameters())
            halve = torch.tensor([0.5, 0.5, 1.0, 0.5]).repeat_interleave(self.lstm.hidden_size)
            bias = (biases[0] + biases[1]) * halve
            self._folded = self.expand @ inward.T * halve, bias.numpy(), (feedback.T * halve).contiguous().numpy()
        return self._folded
