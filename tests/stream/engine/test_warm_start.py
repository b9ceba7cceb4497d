"""An engine that takes over what another has learned."""

import numpy as np
import pytest

from stream.engine.engine import Engine
from stream.kafka.batches import MAX_VALUE_BYTES
from stream.kafka.log import encode_record
from stream.log_records import Teach
from stream.replay import samples_of
from stream.settings import Settings
from tests.support.scoring import DAY, noise, runner, score, series
from tests.support.steering import Steered


def with_job(days, missing=None):
    rows = np.arange(days * DAY)
    return 100 + noise(len(rows)) + 200 * ((rows % DAY >= 600) & (rows % DAY < 660) & (rows // DAY != missing))


def learned(*histories):
    teacher = Engine(Settings(), runner())
    teacher.process_file_chunk(samples_of(histories))
    teacher.finish()
    return [Teach(str(number), state) for number, state in enumerate(teacher.warm_starts(bool))]


def teach(log, records):
    log.records += records
    return sum(reply.series for reply in log.read_on().replies)


@pytest.mark.parametrize("live_rows", [0, 100])
def test_a_taught_series_is_quiet_on_its_daily_job_and_alerts_when_that_fails_to_come(live_rows):
    values, log, now = with_job(6, missing=5), Steered(), 4 * DAY + live_rows
    log.row = 4 * DAY
    log.play(other=100 + noise(live_rows), a=values[4 * DAY : now])
    taught = learned(series(values[:now], "a"))
    assert (teach(log, taught), teach(log, taught)) == (1, 0)
    log.play(a=values[now:])
    [missed] = [row for state, row, _ in log.alerts("a") if state == "firing"]
    assert 600 <= missed - 5 * DAY < 660
    # As if the history had come first.
    unbroken = score(values).score[now:]
    np.testing.assert_allclose(log.result.column("score", "a")[live_rows:], unbroken, atol=0.1)
    log.check_recovery()


def test_what_is_taught_before_any_input_outlasts_the_first():
    log = Steered()
    log.wait(1)
    teach(log, learned(series(with_job(1), "a")))
    log.play(other=noise(10))
    assert log.live.series_count == 2


def test_history_that_is_shorter_than_what_a_series_knows_changes_nothing():
    log = Steered()
    log.play(a=with_job(2))
    assert teach(log, learned(series(np.full(DAY, 5.0), "a"))) == 0


def test_an_alert_that_is_open_goes_on_and_a_series_that_never_goes_live_raises_nothing_and_expires():
    values, log = np.r_[100 + noise(3 * DAY + 100), 300 + noise(100), 100 + noise(200)], Steered(expire_after="4h")
    log.row = 3 * DAY
    log.play(a=values[3 * DAY : 3 * DAY + 130])
    assert teach(log, learned(series(values[: 3 * DAY + 130], "a"), series(values[: 3 * DAY], "gone"))) == 2
    log.play(a=np.r_[values[3 * DAY + 130 :], 100 + noise(100)])
    assert log.alerts() == [("firing", 3 * DAY + 100, None), ("resolved", 3 * DAY + 200, "recovered")]
    assert log.live.series_count == 1


def test_a_wide_series_goes_in_pieces_that_kafka_takes_and_is_scored_as_if_unbroken():
    common = noise(700, 999)
    whole = series({f"c{channel}": common * 5 + noise(700, channel) for channel in range(150)})
    earlier, later = (
        whole._replace(time_ms=whole.time_ms[part], values=whole.values[part]) for part in np.s_[:600, 600:]
    )
    taught, engine = learned(earlier), Engine(Settings(), runner())
    assert len(taught) > 1
    assert max(len(encode_record(one)) for one in taught) < MAX_VALUE_BYTES
    assert sum(reply.series for reply in engine.process(taught).replies) == 1
    scores = np.concatenate([part.score for part in engine.process_file_chunk(samples_of([later])).scores])
    np.testing.assert_allclose(scores, score(whole).score[600:], atol=0.1)
