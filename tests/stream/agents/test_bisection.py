import pytest

from stream.agents.bisection import MAX_CULPRITS, culprits

KEYS = [b"%04d" % index for index in range(1000)]


def search(bad, known=()):
    trials = []

    def passes(without):
        trials.append(without)
        return not [key for key in KEYS if key not in without and key in bad]

    return culprits(passes, known), len(trials)


@pytest.mark.parametrize("bad", [[b"0000"], [b"0999"], [b"0017", b"0018", b"0700"]])
def test_it_finds_just_the_series_at_fault_in_few_trials(bad):
    found, trials = search(bad)
    assert found == bad
    assert trials <= 2 + 20 * len(bad)


def test_series_already_set_aside_stay_out_of_it():
    assert search([b"0001", b"0002"], known=[b"0001"])[0] == [b"0002"]


def test_nobody_is_blamed_for_a_fault_of_the_model_or_the_machine():
    found, trials = search(KEYS)
    assert found is None
    assert trials < 4 * MAX_CULPRITS
    assert culprits(lambda _: False, ()) is None
    assert culprits(lambda _: True, ()) is None
