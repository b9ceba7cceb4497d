import numpy as np
import pandas as pd
import pytest

from tests.support.scoring import START_MS, noise

ROWS, HOSTS = 400, 6


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fleet():
    """In time order, with two faults and a counter."""
    values = 100 + 2 * noise((3, ROWS, HOSTS))
    values[:2, 200:230, 1] *= 9
    values[0, 330:345, 4] = 0
    return pd.DataFrame(
        {
            "time": pd.to_datetime(START_MS + 60_000 * np.arange(ROWS).repeat(HOSTS), unit="ms"),
            "host": [f"h{host}" for host in range(HOSTS)] * ROWS,
            "cpu": values[0].ravel(),
            "load": values[1].ravel(),
            "sent_total": values[2].cumsum(axis=0).ravel(),
        }
    )
