"""What is ordinary for the deployment as a whole, and so how much evidence is worth a page.

Time is cut into blocks, which grow from two minutes to an hour. The peaks of the latest blocks are fitted with an
exponential tail, which is followed out to the allowed rate.
"""

import math
import statistics

import msgspec

from stream.incidents.pulse import BEAT_MS

WEEK_BEATS = 7 * 86_400_000 // BEAT_MS
SHORTEST_BLOCK, LONGEST_BLOCK, BLOCKS_PER_AGE = 2, 60, 16  # in beats
KEPT_BLOCKS = 96
# While few blocks are known, the largest counts this many times.
YOUNG_BLOCKS, YOUNG_MARGIN = 8, 2.0
# The least evidence of a crowd, which is this times a power of the number of series.
LEAST_CROWD, CROWD_POWER = 1.0, 0.2
# The least of one series, which is this much for each factor e in their number, up to a limit.
LONE_SLOPE, MOST_LONE = 0.36, 2.0
# A metric whose series together stir this much in a usual block has half its say.
HALVING_NOISE, NOISE_GAIN = 1.0, 0.02
MOST_METRICS = 20_000


class Tail(msgspec.Struct):
    peaks: list[float] = []
    peak: float = 0.0  # of the block under way
    threshold: float = math.inf

    def end_block(self, rate: float) -> None:
        """`rate` is the share of blocks in which noise may pass the threshold."""
        self.peaks, self.peak = [*self.peaks[1 - KEPT_BLOCKS :], self.peak], 0.0
        if len(self.peaks) < YOUNG_BLOCKS:
            self.threshold = YOUNG_MARGIN * max(self.peaks)
        else:
            _, middle, upper = statistics.quantiles(self.peaks)
            self.threshold = upper + (upper - middle) * math.log2(max(0.25 / rate, 1))


class Background(msgspec.Struct):
    series: int = 0
    beats: int = 0
    beat: int | None = None
    block_ends: int = SHORTEST_BLOCK
    crowd: Tail = msgspec.field(default_factory=Tail)
    lone: Tail = msgspec.field(default_factory=Tail)
    noise: dict[str, float] = {}  # by metric name: its usual peak in a block
    stirs: dict[str, float] = {}  # and that of the block under way
    blocks: int = 0

    def weight(self, name: str) -> float:
        """Where latencies always jump about, one more that does says little."""
        return 1 / (1 + self.noise.get(name, 0.0) / HALVING_NOISE)

    @property
    def least_crowd(self) -> float:
        return LEAST_CROWD * self.series**CROWD_POWER

    @property
    def least_lone(self) -> float:
        return min(LONE_SLOPE * math.log(max(self.series, 1)), MOST_LONE)

    @property
    def crowd_threshold(self) -> float:
        return max(self.crowd.threshold, self.least_crowd)

    @property
    def lone_threshold(self) -> float:
        return max(self.lone.threshold, self.least_lone)

    def note(self, crowd: float, lone: float, stirs: dict[str, float]) -> None:
        self.crowd.peak, self.lone.peak = max(self.crowd.peak, crowd), max(self.lone.peak, lone)
        for name, stir in stirs.items():
            self.stirs[name] = max(self.stirs.get(name, 0.0), stir)

    def enter(self, beat: int, is_warm: bool, pages_per_week: float) -> None:
        """A later minute that has samples. Those of warm-up are calm for want of scores, and do not count."""
        self.beat, self.beats = beat, self.beats + is_warm
        if self.beats <= self.block_ends:
            return
        length = min(max(self.beats // BLOCKS_PER_AGE, SHORTEST_BLOCK), LONGEST_BLOCK)
        self.block_ends, self.blocks = self.block_ends + length, self.blocks + 1
        for tail in (self.crowd, self.lone):
            tail.end_block(pages_per_week / 2 * length / WEEK_BEATS)
        gain, noise = max(1 / self.blocks, NOISE_GAIN), dict[str, float]()
        for name in sorted(self.noise.keys() | self.stirs.keys()):
            usual, stir = self.noise.get(name, 0.0), self.stirs.get(name, 0.0)
            stir = stir if self.blocks < YOUNG_BLOCKS else min(stir, 3 * usual + HALVING_NOISE)
            if (usual := usual + gain * (stir - usual)) > HALVING_NOISE / 100 and len(noise) < MOST_METRICS:
                noise[name] = usual
        self.noise, self.stirs = noise, {}
