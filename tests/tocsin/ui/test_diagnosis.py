import pytest
from aiokafka.structs import TopicPartition

from stream.kafka.wire import now_ms
from stream.ledger import Position
from stream.settings import Settings
from tests.support.alerting import fired
from tocsin.survey import Survey
from tocsin.ui.diagnosis import diagnose
from tocsin.ui.watcher import Rejected, Watcher

INPUT, SAMPLES, SCORES = (TopicPartition(topic, 0) for topic in ("metrics", "tocsin.samples", "tocsin.scores"))


def reject(watcher, age_ms=0):
    watcher.rejections.append(Rejected(now_ms() - age_ms, "malformed", "it looks like influx"))


@pytest.mark.parametrize(
    ("mishap", "is_fault", "words"),
    [
        (lambda w: None, None, None),
        (lambda w: reject(w, 3_600_000), None, None),
        (lambda w: setattr(w, "trouble", "cannot reach Kafka"), True, "Cannot reach Kafka"),
        (lambda w: w.survey.offsets.pop(SAMPLES), True, "No pipeline has run with the prefix tocsin"),
        (lambda w: w.survey.inputs.clear(), True, "There is no input topic metrics"),
        (lambda w: w.survey.watermark_ms.update({INPUT: now_ms() - 330_000}), False, "5 min behind"),
        (lambda w: w.survey.stalled_s.update({INPUT: 45}), True, "no progress in metrics [0] for 45 s"),
        (lambda w: w.survey.unreadable.add(w.survey.inputs.pop()), True, "may not read metrics"),
        (lambda w: w.survey.behind_transaction.append(INPUT), None, None),
        (
            lambda w: w.ledger.add(fired("tocsin.input", 7, kind="no_data"), Position(0, 0, 0)),
            True,
            "stopped 7 min ago",
        ),
        (lambda w: w.rejections.append(Rejected(now_ms(), "late", "m came late")), False, "raise reorder_wait"),
        (reject, False, "it looks like influx"),
        (lambda w: (w.survey.offsets.pop(SCORES), reject(w, 3_600_000)), True, "it looks like influx"),
        (lambda w: w.survey.offsets.pop(SCORES), False, "Does a rule `ignore` it?"),
    ],
)
def test_each_obstacle_gets_one_sentence(mishap, is_fault, words):
    watcher = Watcher(Settings(), None, 1, 4)
    offsets = dict.fromkeys((INPUT, SAMPLES, SCORES), range(9))
    watcher.survey = Survey(now_ms(), brokers=1, instances=1, inputs=["metrics"], offsets=offsets)
    mishap(watcher)
    found = [(finding.is_fault, words in finding.text) for finding in diagnose(watcher)]
    assert found == ([(is_fault, True)] if words else [])


def test_an_open_transaction_is_named_once_it_causes_lag():
    watcher = Watcher(Settings(), None, 1, 4)
    offsets, watermark_ms = dict.fromkeys((INPUT, SAMPLES, SCORES), range(9)), {INPUT: now_ms() - 330_000}
    watcher.survey = Survey(now_ms(), 1, 1, ["metrics"], offsets, watermark_ms=watermark_ms, behind_transaction=[INPUT])
    assert [finding.text for finding in diagnose(watcher)][1:] == [
        "A producer's open transaction holds up metrics [0]."
    ]
