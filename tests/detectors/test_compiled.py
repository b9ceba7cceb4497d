import pytest
from numba import njit

from detectors import compiled


@pytest.mark.parametrize(("noticeable_s", "expected"), [(0, [compiled.COMPILING]), (3600, [])])
def test_a_noticeable_wait_for_the_compiler_is_explained_once(monkeypatch, noticeable_s, expected):
    monkeypatch.setattr(compiled, "NOTICEABLE_S", noticeable_s)
    inner, told = njit(lambda x: x + 1), []
    outer = njit(lambda x: inner(x) * 2)
    with compiled.explaining_waits(told.append):
        assert (outer(1), outer(0.5)) == (4, 3)
    assert told == expected
    with compiled.explaining_waits(told.append):
        outer(2)
    assert told == expected
