"""Line protocol. `python -m tests.stream.formats.test_influx SECONDS` fuzzes for longer."""

import math
import random
import re
import sys
import time

import pytest

from stream.formats.base import decoder_for
from stream.formats.inputs import Input
from stream.samples import describe
from tests.stream.cells import RECORD_MS, cells, decode

T = 1_798_761_600_000
LINE = (
    rb'pump,host=edge-7,site=North\ Yard flow=41.7,rpm=1480i,on=true,mode="a \"b\", c=1",set="2.5" 1798761600000000000'
)


def test_a_line_with_everything():
    series = "pump{host=edge-7, site=North Yard}"
    values = {"flow": 41.7, "rpm": 1480, "on": 1, "set": 2.5}
    assert cells(decode(LINE, format="influx").samples) == [(series, name, T, value) for name, value in values.items()]


def test_comments_line_ends_and_text_only_lines():
    record = b'# note\r\n\r\nlog text="two\nlines"\ndisk,path=C:\\dir a\\=b=-1e3,u=7u,off=F\r\n'
    samples, rejected = decode(record, format="influx")
    assert cells(samples) == [
        ("disk{path=C:\\dir}", c, RECORD_MS, v) for c, v in (("a=b", -1000), ("u", 7), ("off", 0))
    ]
    assert rejected == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"m", "line 2: no fields"),
        (b"m f", "line 2: a field is not"),
        (b"m f=1,", "line 2: a field is not"),
        (b"m f=1.2.3", "line 2: a value is not"),
        (b'm f="open', "line 2: a string has no closing quote"),
        (b"m f=1 noon", "line 2: the time is not"),
        (b"m,tag f=1", "a tag is not"),
    ],
)
def test_a_bad_line_costs_only_itself(line, words):
    samples, rejected = decode(b"a v=1\n" + line + b'\nb s="x",v=2', format="influx")
    assert samples.value.tolist() == [1, 2]
    assert words in rejected[0][2]


NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
NAME = r"(?:[^ ,=]|(?<=\\)[ ,=])++"
VALUE = rf'"(?:[^"\\]|\\.)*"|{NUMBER}[iu]?|[tT]|[fF]|true|True|TRUE|false|False|FALSE|[-+]?(?i:nan|inf)'
FIELD = rf"({NAME})=({VALUE})(?=[, ]|$)"
WHOLE = re.compile(rf" *+((?:[^ ]|(?<=\\) )++) ++((?:{FIELD},)*{FIELD})(?: +(?P<time>-?\d{{1,19}}))? *", re.ASCII)


def by_grammar(line):
    """The cells of one line by a second, plain reading of the grammar, or None if it is not valid."""

    def plain(text):
        return re.sub(r"\\([ ,=])", r"\1", text)

    if not line.strip(" ") or line.lstrip(" ").startswith("#"):
        return []
    if not (match := WHOLE.fullmatch(line)):
        return None
    name, *tags = re.split(r"(?<!\\),", match[1])
    tags = [re.fullmatch(r"((?:[^=]|(?<=\\)=)++)=(.*)", tag) for tag in tags]
    if not name or not all(tags):
        return None
    series = describe(plain(name), dict(sorted({plain(tag[1]): plain(tag[2]) for tag in tags}.items())))
    time_ms = int(match["time"]) if match["time"] else RECORD_MS * 10**6
    found = []
    for field, value in re.findall(rf"{FIELD},?", match[2]):
        if value[0] != '"' or re.fullmatch(NUMBER, value[1:-1]):
            number = float(value[0] in "tT") if value[0] in "tTfF" else float(value.strip('"').rstrip("iu"))
            found.append(
                (
                    series,
                    plain(field),
                    pytest.approx(time_ms // 10**6, abs=1),
                    number if math.isfinite(number) else None,
                )
            )
    return found


def fuzz(seed, count=2000):
    """Mutated lines must be read as the grammar says, and any bytes at all must leave the next record alone."""
    rng, decoder = random.Random(seed), decoder_for(Input(format="influx", time_unit="ns"))
    pieces = [*' ,="\\#+-.eEiutf019é', "true", "nan", "Inf", "\\ ", "\\,", '="', '",', "9" * 20]
    lines = []
    for _ in range(count):
        line = rng.choice([LINE.decode(), "m f=1", 'm,a=b f="x",g=.5e1 -5'])
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(line))
            line = line[:at] + "".join(rng.choices(pieces, k=rng.randint(0, 2))) + line[at + rng.choice((0, 1, 1, 9)) :]
        lines.append(line or "m")
    samples, rejected = decode(*map(str.encode, lines), decoder=decoder)
    found = {record: None for record, _, _ in rejected}
    for record, cell in zip(samples.origin.tolist(), cells(samples), strict=True):
        found.setdefault(record, []).append(cell)
    for record, line in enumerate(lines):
        assert found.get(record, []) == by_grammar(line), line

    breaks = [b"\n", b"\r\n", b"\t", b"\0", b"\xff", b"\\\n"]
    noise = [
        rng.choice(breaks).join(map(str.encode, rng.sample(lines, 3)))[: rng.randint(1, 200)] for _ in range(count)
    ]
    samples, _ = decode(*(record for one in noise for record in (one, b"m f=1")), decoder=decoder)
    assert cells(samples.take(samples.origin % 2 == 1)) == [("m", "f", RECORD_MS, 1)] * count
    return 2 * count


def test_fuzzing():
    fuzz(seed=0)


if __name__ == "__main__":
    deadline, seed, inputs = time.monotonic() + float(sys.argv[1]), 0, 0
    while time.monotonic() < deadline:
        seed += 1
        inputs += fuzz(seed)
    print(f"{inputs:,} inputs, no fault")
