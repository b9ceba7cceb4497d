import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream.formats import stencils
from stream.formats.inputs import Input
from stream.formats.native import Native
from tests.stream.cells import cells, counters, decode


class Uncached(Native):
    parse = Native.parse_whole


class Counting(Native):
    parsed = 0

    def parse_whole(self, payloads, faults):
        self.parsed += len(payloads)
        return super().parse_whole(payloads, faults)


def outcome(decoder, records):
    samples, rejected = decode(*records, decoder=decoder)
    return cells(samples), counters(samples), samples.origin.tolist(), rejected


TEXTS = st.sampled_from(["a", "b 1", "2027-01-01T00:00:07Z", "2027-x", "12", 'q"%d', "\\", "{", "é", ""])
NUMBERS = st.integers(-(10**25), 10**25) | st.floats() | st.integers(0, 3)
VALUES = NUMBERS | st.none() | st.booleans()
USUAL = st.fixed_dictionaries(
    {"name": st.sampled_from(["a", 'b"1'])},
    optional={
        "labels": st.dictionaries(st.sampled_from("xy"), st.sampled_from(["1", "}", "\\", "%s"])),
        "timestamp": st.integers(10**9, 2 * 10**9) | st.just("2027-01-01T00:00:07.5+01:00") | st.none(),
        "value": VALUES,
        "values": st.dictionaries(st.sampled_from(["u", "v", "7"]), VALUES),
        "counter": st.booleans() | st.dictionaries(st.sampled_from("uv"), st.booleans()),
    },
)
ANYTHING = VALUES | TEXTS | st.lists(VALUES, max_size=2) | st.dictionaries(TEXTS, VALUES | TEXTS, max_size=2)
KEYS = st.sampled_from(["name", "labels", "timestamp", "value", "values", "counter", "time", "tags", "other"])
SAMPLES = USUAL | st.builds(dict.__or__, USUAL, st.dictionaries(KEYS, ANYTHING, max_size=1))


@st.composite
def records(draw):
    text = json.dumps(draw(SAMPLES | st.lists(SAMPLES, max_size=3)), indent=draw(st.sampled_from([None, 1]))).encode()
    if draw(st.integers(0, 3)):
        return text
    at = draw(st.integers(0, len(text)))
    return (
        text[:at]
        + draw(st.sampled_from([b"", *map(bytes, zip(b'\0"\\,.-0e{}[] '))]))
        + text[at + draw(st.booleans()) :]
    )


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.lists(st.lists(records(), min_size=1, max_size=2), min_size=1, max_size=3))
def test_the_cache_changes_nothing(fetches):
    cached = Native(Input())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stencils, "REST_FACTOR", 0)
        for fetch in fetches * 2:
            assert outcome(cached, fetch) == outcome(Uncached(Input()), fetch)


@pytest.mark.parametrize(
    "template",
    [
        b'{"name":"a","labels":{"host":"mq-2"},"timestamp":17000000%02d,"value":-%d.5e1}',
        b' [{"values": {"u": 1%d, "on": true}, "name": "a"},\n{"name": "b", "value": %d, "counter": true}] ',
        b'{"name":"a","timestamp":"2027-01-01T00:00:%02dZ","value":%d}',
    ],
)
def test_a_series_text_is_parsed_once(template):
    decoder = Counting(Input())
    for step in range(5):
        fetch = [template % (10 * step + row, row) for row in range(10)]
        assert outcome(decoder, fetch) == outcome(Uncached(Input()), fetch)
    assert decoder.parsed == template.count(b'"name"')


def test_a_number_among_the_labels_keeps_series_apart():
    samples, _ = decode(*(b'{"name":"a","labels":{"cpu":%d},"value":5}' % cpu for cpu in (0, 1)))
    assert [cell[0] for cell in cells(samples)] == ["a{cpu=0}", "a{cpu=1}"]


def test_text_that_never_repeats_is_soon_left_alone(monkeypatch):
    monkeypatch.setattr(stencils, "MAX_BYTES", 1000)
    decoder = Counting(Input())
    for number in range(2000):
        assert len(decode(b'{"name":"a","id":"x%d","value":5}' % number, decoder=decoder).samples) == 1
        assert len(decoder.stencils._numbering) < 40
    assert decoder.parsed == 2000
