import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream.texts import Numbering, Texts

TEXTS = st.lists(st.binary(max_size=40) | st.text("ab\0", max_size=18).map(str.encode), max_size=40)
seeded = settings(derandomize=True, deadline=None)


@seeded
@given(TEXTS, TEXTS, st.randoms())
def test_a_column_behaves_as_the_list_it_was_made_of(first, second, random):
    both, column = first + second, Texts.joined([Texts.of(first), Texts.of(second)])
    assert list(column) == [column[index] for index in range(len(column))] == both
    chosen = random.choices(range(len(both)), k=len(both))
    assert list(column.take(np.array(chosen, np.int64))) == [both[index] for index in chosen]
    with pytest.raises(IndexError):
        column[len(both)]


@seeded
@given(st.lists(TEXTS, max_size=8))
def test_texts_are_numbered_as_a_dict_would(batches):
    numbering, known = Numbering(), {}
    for batch in batches * 2:
        assert numbering(Texts.of(batch)).tolist() == [known.setdefault(text, len(known)) for text in batch]
        assert list(numbering.texts) == list(known)


def test_texts_with_one_hash_are_told_apart():
    """Among this many, about 40 pairs have the same 31 bits."""
    texts, numbering = Texts.of([b"host-%d" % number for number in range(400_000)]), Numbering()
    for _ in range(2):
        np.testing.assert_array_equal(numbering(texts), np.arange(len(texts)))


def test_sizes_that_do_not_add_up_are_refused():
    with pytest.raises(ValueError, match="as long as"):
        Texts.sized(bytearray(b"abc"), np.array([1, 3]))
