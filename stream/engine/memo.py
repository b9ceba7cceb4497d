"""Python run once for each distinct text, with its answers looked up as a column."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from detectors.table import Table
from stream.texts import Numbering, Texts


class Memo:
    def __init__(self, dtype: DTypeLike, work_out: Callable[[Any], Any]) -> None:
        self._work_out, self._numbering, self._answers = work_out, Numbering(), Table(dtype)

    def __len__(self) -> int:
        return len(self._numbering)

    def of_texts(self, texts: Texts) -> np.ndarray:
        return self._answers_to(texts, lambda new: list(texts.take(new)))

    def of_integers(self, integers: np.ndarray) -> np.ndarray:
        texts = Texts(integers.astype(np.int64).view(np.uint8), np.arange(len(integers) + 1) * 8)
        return self._answers_to(texts, lambda new: integers[new].tolist())

    def _answers_to(self, texts: Texts, questions: Callable[[np.ndarray], list[Any]]) -> np.ndarray:
        count, numbers = len(self), self._numbering(texts)
        if len(self) > count:
            new = np.flatnonzero(numbers >= count)
            new = new[np.unique(numbers[new], return_index=True)[1]]
            self._answers.reserve(len(self))[count:] = list(map(self._work_out, questions(new)))
        return self._answers.rows.take(numbers)
