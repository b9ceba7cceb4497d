import numpy as np

from trainer.multichannel import generate_related


def test_a_seed_gives_one_series():
    one, other = (generate_related(np.random.default_rng(3), 200) for _ in range(2))
    np.testing.assert_array_equal(one.values, other.values)


def test_series_are_narrow_and_wide_and_their_channels_related():
    rng = np.random.default_rng(0)
    found = [generate_related(rng, 300) for _ in range(60)]
    widths = [len(history.channels) for history in found]
    assert min(widths) == 1
    assert 48 < max(widths) <= 64
    assert all(h.values.shape == (300, len(h.channels)) and not np.isinf(h.values).any() for h in found)
    whole = [h.values[:, h.values.std(0) > 0] for h in found if len(h.channels) > 8 and not np.isnan(h.values).any()]
    closest = np.concatenate([np.sort(np.abs(np.corrcoef(values.T)))[:, -2] for values in whole])
    assert np.median(closest) > 0.8
    assert closest.min() < 0.3
