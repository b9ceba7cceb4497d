"""Where a sample's CPU time goes: the steps of the route and score agents in one thread, with a timer around each.

python -m benchmarks.stages [SERIES ...]

There is no broker and no worker, so sockets, threads and the event loop are left out.
"""

import sys
import time
from collections import Counter
from functools import partial

import numpy as np

from benchmarks.rig import BATCH_SAMPLES, Load
from detectors.runner import Runner
from stream.agents.sorting import Arrival, sort_input
from stream.encode import Encoder
from stream.engine.engine import Engine
from stream.engine.shaping import Shaper
from stream.formats.base import decoder_for
from stream.formats.inputs import Input
from stream.incidents.pacing import Pacer, Report
from stream.incidents.pulse import Pulse
from stream.kafka.batches import pack, unpack
from stream.kafka.log import decode_record
from stream.kafka.pulses import decode_report, encode_report
from stream.layout import Layout
from stream.log_records import Progress, Tick
from stream.memory import collect_rarely, keep_freed_memory
from stream.settings import Settings
from stream.texts import Texts

PARTITIONS, FETCH_SAMPLES, ROUNDS, WARM_UP_STEPS = 4, 30_000, 40, 70
BATCHES, DECODING, LOG = "Kafka's record batches", "Decoding JSON", "Splitting by partition, and the samples log"
ENGINE, NETWORK, ENCODING = "The engine, with the detector's trackers", "The network", "Encoding scores as JSON"
INCIDENTS = "Incidents: signs, pulses and the tracker"


class Pipeline:
    def __init__(self, series):
        self.seconds, self._now_ms = Counter(), 1_800_000_000_000
        self._load, self._runner, self._encoder = Load(None, series), Runner(), Encoder()
        self._decoder, self._shaper = decoder_for(Input()), Shaper(Settings().rules(), Layout(PARTITIONS))
        self._decoder.decode = partial(self._timed, DECODING, self._decoder.decode)
        infer, self._pacer = partial(self._timed, NETWORK, self._runner), Pacer(1)
        self._engines = [Engine(Settings(), infer, pulses=True) for _ in range(PARTITIONS)]
        for engine in self._engines:
            engine._signs.of_scores = partial(self._timed, INCIDENTS, engine._signs.of_scores)

    def round(self):
        """One full fetch from each input partition, through to the batches of scores."""
        self._now_ms += 1000
        runs = np.array(self._load.next_messages(FETCH_SAMPLES), object).reshape(-1, PARTITIONS, BATCH_SAMPLES)
        logs = self._route([runs[:, source].ravel().tolist() for source in range(PARTITIONS)])
        tick = Tick(self._now_ms, {"metrics": 1}, [Progress("metrics", 0, self._now_ms + 5000, self._now_ms)])
        for number, (engine, log) in enumerate(zip(self._engines, logs, strict=True)):
            records = [self._timed(LOG, decode_record, record) for record in log]
            output = self._timed(ENGINE, engine.process, [*records, tick])
            assert not output.rejections
            self._timed(INCIDENTS, self._track, number, output.pulses)
            for scores in output.scores:
                keys = self._timed(ENCODING, Texts.of, scores.key.tolist())
                messages = self._timed(ENCODING, self._encoder.scores, scores, keys)
                self._timed(BATCHES, pack, messages, self._now_ms, keys, partitions=PARTITIONS)

    def _track(self, number, pulses):
        pulse, now_ms = Pulse(), self._now_ms
        for part in pulses:
            pulse.extend(part)
        for value in encode_report(Report(str(number), PARTITIONS, (now_ms, 0, 0), now_ms, now_ms, now_ms, pulse)):
            self._pacer.hear(decode_report(value))

    def _route(self, sources):
        arrivals = []
        for number, messages in enumerate(sources):
            [(_, batch)] = pack(messages, self._now_ms)
            records = self._timed(BATCHES, unpack, batch, 0)
            arrivals.append(Arrival(("metrics", number), records, self._decoder, self._now_ms, 0))
        return self._timed(LOG, sort_input, arrivals, self._shaper).blocks

    def _timed(self, stage, work, *arguments, **named):
        """Without the stages that are timed inside it."""
        began = time.process_time() - self.seconds.total()
        result = work(*arguments, **named)
        self.seconds[stage] += time.process_time() - self.seconds.total() - began
        return result


def main() -> None:
    collect_rarely()
    keep_freed_memory()
    for series in map(int, sys.argv[1:] or [1000]):
        pipeline = Pipeline(series)
        for _ in range(WARM_UP_STEPS * series // FETCH_SAMPLES + 1):
            pipeline.round()
        pipeline.seconds.clear()
        for _ in range(ROUNDS):
            pipeline.round()
        print(f"\n{f'{series:,} series':44} µs a sample  share")
        for stage, seconds in [*pipeline.seconds.most_common(), ("Together", pipeline.seconds.total())]:
            print(
                f"{stage:44} {seconds / (ROUNDS * FETCH_SAMPLES) * 1e6:11.2f} {seconds / pipeline.seconds.total():6.0%}"
            )


if __name__ == "__main__":
    main()
