"""What is normal for each channel: its scale, its daily profile and its linear relation to the others.

From these come two first guesses for every value, neither of which has seen it: the `season` guess from the time of
day, and the `peer` guess from the other side of the channels. The networks learn to correct them. Scoring and training
both go through `observe`, so a network meets live what it was shown in training.
"""

import numpy as np
from numba import njit

BANK = 64  # channels that are seen together; a wider series is cut into banks
OPENING = 32  # values from which a channel's first centre and scale are taken
WARM_UP = 64
MEMORY = 20_160  # two weeks of minutes: long enough that an incident does not become the norm
OUTLYING = 8.0  # scales from the centre
# Of a run of values that the scale does not fit, the first few are learned from, and all once it has gone on for long.
# If by then they are hopelessly far out, or move far too little for the scale, the channel starts afresh.
MISFITS_LEARNED, MISFITS_BORNE, HOPELESS = 4, 1024, 100.0
# A lasting shift is absorbed over DRIFT_SAMPLES, and let go within LATELY_SAMPLES of its end.
DRIFT_SAMPLES, LATELY_SAMPLES = 2880, 32
# In squashed units. A channel that is further out should not drag the guesses for its peers along.
PEER_REACH = 3.0
DAY_MS = 86_400_000
BINS = 48
DAYS_REMEMBERED = 10
RIDGE = 0.1
# In squashed units. No channel counts as more predictable than this, or a flat one would alert on any change at all.
SPREAD_FLOOR = 0.1
LARGEST = 1e300
LARGEST_SQUASHED = 18.0

# What a row still learns.
EVERYTHING, RELATIONS, NOTHING = 0, 1, 2

# All float64, so that a model can store rows as one matrix.
_SCALARS = (
    "fixed count centre scale misfits hopeless last",
    "agreement power bin sum summed before",  # of the daily profile
    "drift lately",
    "side pairs miss rough level",  # of the relations
)
NORM = np.dtype(
    [(name, "f8") for name in " ".join(_SCALARS).split()]
    + [("opening", "f8", OPENING), ("profile", "f8", BINS), ("visits", "f8", BINS), ("related", "f8", BANK)]
)
# One value as the networks see it. `value`, `season` and `peer` are squashed; `value` is NaN if there is none.
VIEW = np.dtype(
    [
        ("centre", "f8"),
        ("scale", "f8"),
        ("value", "f4"),
        ("season", "f4"),
        ("peer", "f4"),
        ("doubt", "f4"),  # the variance that missing peers add to the error of `peer`
        ("warm", "?"),
    ],
    align=True,
)


@njit(cache=True)
def squash(value: float, centre: float, scale: float) -> float:
    """A z-score near the centre and its logarithm far from it, so that one spike cannot drown a window."""
    if scale == 0:
        return 0.0
    return min(max(2 * np.arcsinh((value / 2 - centre / 2) / scale), -LARGEST_SQUASHED), LARGEST_SQUASHED)


@njit(cache=True)
def unsquash(squashed: float, centre: float, scale: float) -> float:
    return min(max(centre + scale * 2 * np.sinh(squashed / 2), -LARGEST), LARGEST)


@njit(cache=True)
def _open(norm: np.void) -> None:
    """Take centre and scale from the first values, without the glitches that often open a series."""
    ordered = np.sort(norm["opening"])
    middle, reach = ordered[OPENING // 2], ordered[-4] - ordered[3]
    norm["centre"], norm["scale"] = middle, 0.0
    if reach > 0:
        offsets = (ordered - middle) / reach
        usual = offsets[np.abs(offsets) < OUTLYING]
        norm["centre"], norm["scale"] = middle + reach * usual.mean(), reach * usual.std()


@njit(cache=True)
def _restart(norm: np.void) -> None:
    norm["count"], norm["misfits"], norm["hopeless"], norm["pairs"], norm["summed"] = 0, 0, 0, 0, 0
    norm["agreement"], norm["power"], norm["level"], norm["drift"], norm["lately"] = 0, 0, 0, 0, 0
    norm["visits"][:] = 0


@njit(cache=True)
def _learn_scale(norm: np.void, value: float) -> None:
    # One value adds at most a quarter to the variance of a channel that is past its youth.
    reach = max(OUTLYING, np.sqrt(min(norm["count"], MEMORY)) / 2)
    z = (value - norm["centre"]) / norm["scale"] if norm["scale"] else 0.0
    step, norm["last"] = abs(value - norm["last"]), value
    norm["misfits"] = norm["misfits"] + 1 if abs(z) >= OUTLYING else 0
    if abs(z) >= HOPELESS or 0 < step < 1e-6 * norm["scale"]:
        norm["hopeless"] += 1
    elif step:
        norm["hopeless"] = 0
    if not MISFITS_LEARNED < norm["misfits"] < MISFITS_BORNE:
        norm["count"] += 1
        gain, z = 1 / min(norm["count"], MEMORY), min(max(z, -reach), reach)
        norm["centre"] += gain * z * norm["scale"]
        norm["scale"] = min(norm["scale"] * np.sqrt((1 - gain) * (1 + gain * z * z)), LARGEST)


@njit(cache=True)
def _season(norm: np.void, squashed: float, time_ms: int) -> float:
    """What earlier days held at this time of day, shrunk by how well that has foretold this channel so far."""
    centre, scale, profile, visits = norm["centre"], norm["scale"], norm["profile"], norm["visits"]
    learning = norm["fixed"] == EVERYTHING
    number, within = divmod(time_ms, DAY_MS // BINS)
    if learning and norm["summed"] and number != norm["bin"]:
        left = int(norm["bin"]) % BINS
        norm["before"], visits[left] = profile[left], visits[left] + 1
        old = squash(profile[left], centre, scale)
        new = old + (norm["sum"] / norm["summed"] - old) / min(visits[left], DAYS_REMEMBERED)
        profile[left], norm["summed"] = unsquash(new, centre, scale), 0

    here, guess = number % BINS, 0.0
    if visits[here] >= 2:
        offset = within / (DAY_MS // BINS) - 0.5
        near = (here + (1 if offset > 0 else -1)) % BINS
        # The bin just left already holds today, which would flatter the profile.
        level = norm["before"] if learning and offset <= 0 else profile[near]
        level = profile[here] + abs(offset) * (level - profile[here]) if visits[near] >= 2 else profile[here]
        guess = squash(level, centre, scale)
    trust = min(max(norm["agreement"] / (norm["power"] + 10), 0.0), 1.0)
    if learning and not np.isnan(squashed):
        norm["sum"] = squashed + (norm["sum"] if norm["summed"] else 0.0)
        norm["bin"], norm["summed"] = number, norm["summed"] + 1
        norm["agreement"] += guess * squashed - norm["agreement"] / MEMORY
        norm["power"] += guess * guess - norm["power"] / MEMORY
    return trust * guess


@njit(cache=True)
def lasting_shift(state: np.void, deviation: float, drift_samples: int) -> float:
    """How far a channel has deviated both for long and of late, before this deviation."""
    shift = min(max(state["lately"], min(state["drift"], 0)), max(state["drift"], 0))
    state["drift"] += (deviation - state["drift"]) / drift_samples
    state["lately"] += (deviation - state["lately"]) / LATELY_SAMPLES
    return shift


@njit(cache=True)
def _solve_upper(lower: np.ndarray, values: np.ndarray) -> np.ndarray:
    """In place, against the transpose of `lower`."""
    for i in range(len(values) - 1, -1, -1):
        values[i] /= lower[i, i]
        for j in range(i):
            values[j] -= lower[i, j] * values[i]
    return values


@njit(cache=True)
def _explained(lower: np.ndarray, covariances: np.ndarray) -> float:
    """The variance that the ridge regression explains, from the Cholesky factor of its inputs' covariance."""
    for i in range(len(covariances)):
        for j in range(i):
            covariances[i] -= lower[i, j] * covariances[j]
        covariances[i] /= lower[i, i]
    explained = (covariances**2).sum()
    weights = _solve_upper(lower, covariances)
    return explained + RIDGE * (weights**2).sum()


@njit(cache=True)
def _guess_from_peers(norms: np.ndarray, rows: np.ndarray, deviation: np.ndarray, views: np.ndarray) -> None:
    """Ridge regression of each side on the other, solved afresh so that any channel may be missing."""
    count = len(rows)
    given, lower, weights = np.empty(count, np.int64), np.empty((count, count)), np.empty(count)
    missing = np.flatnonzero(np.isnan(deviation))
    for side in range(2):
        size = 0
        for slot in range(count):
            if not np.isnan(deviation[slot]) and norms[rows[slot]]["side"] != side and norms[rows[slot]]["pairs"]:
                given[size] = slot
                size += 1
        for i in range(size):
            related = norms[rows[given[i]]]["related"]
            rest = related[given[i]] + RIDGE
            limit, weights[i] = np.sqrt(rest), deviation[given[i]]
            for j in range(i):
                total = related[given[j]]
                for k in range(j):
                    total -= lower[i, k] * lower[j, k]
                # Covariances gathered pair by pair need not be positive definite: keep the factor bounded.
                lower[i, j] = min(max(total / lower[j, j], -limit), limit)
                rest -= lower[i, j] ** 2
                weights[i] -= lower[i, j] * weights[j]
            lower[i, i] = np.sqrt(max(rest, RIDGE))
            weights[i] /= lower[i, i]
        _solve_upper(lower, weights[:size])
        for slot in range(count):
            if rows[slot] >= 0 and norms[rows[slot]]["side"] == side and norms[rows[slot]]["pairs"]:
                related, total = norms[rows[slot]]["related"], views[slot]["season"]
                for i in range(size):
                    total += related[given[i]] * weights[i]
                views[slot]["peer"] = min(max(total, -LARGEST_SQUASHED), LARGEST_SQUASHED)
                if len(missing) and related[missing].any():
                    unexplained = related[slot] - _explained(lower, related[given[:size]])
                    views[slot]["doubt"] = max(unexplained - norms[rows[slot]]["miss"], 0)


@njit(cache=True)
def _choose_side(norms: np.ndarray, rows: np.ndarray, slot: int) -> None:
    """Move a channel away from its closest relatives, so that they are visible whenever it is hidden."""
    norm, pull = norms[rows[slot]], np.zeros(2)
    for other in range(len(rows)):
        if other != slot and rows[other] >= 0 and norms[rows[other]]["pairs"]:
            relative = norms[rows[other]]
            variances = (norm["related"][slot] + 1e-3) * (relative["related"][other] + 1e-3)
            pull[int(relative["side"])] += (norm["related"][other] ** 2 / variances) ** 2 + 1e-6
    side = int(norm["side"])
    if pull[1 - side] < 0.9 * pull[side]:
        norm["side"] = 1 - side


@njit(cache=True)
def _learn_relations(norms: np.ndarray, rows: np.ndarray, deviation: np.ndarray, views: np.ndarray) -> None:
    gains = np.zeros(len(rows))
    for slot in range(len(rows)):
        if not np.isnan(deviation[slot]) and norms[rows[slot]]["fixed"] != NOTHING:
            norm = norms[rows[slot]]
            norm["pairs"] += 1
            gains[slot] = gain = 1 / min(norm["pairs"], MEMORY)
            norm["miss"] += gain * (min((views[slot]["value"] - views[slot]["peer"]) ** 2, 25) - norm["miss"])
            norm["rough"] += gain * ((deviation[slot] - norm["level"]) ** 2 - norm["rough"])
            norm["level"] += 0.4 * (deviation[slot] - norm["level"])
    if not gains.any():
        return
    for slot in range(len(rows)):
        if not np.isnan(deviation[slot]):
            related = norms[rows[slot]]["related"]
            for other in range(len(rows)):
                change = max(gains[slot], gains[other]) * (deviation[slot] * deviation[other] - related[other])
                related[other] += 0.0 if np.isnan(change) else change
    for slot in range(len(rows)):
        if gains[slot] and norms[rows[slot]]["pairs"] % 16 == 0:
            _choose_side(norms, rows, slot)


@njit(cache=True)
def observe(norms: np.ndarray, rows: np.ndarray, values: np.ndarray, time_ms: int, views: np.ndarray) -> None:
    """Fill `views` for one sample of one bank, then learn from it. `rows` is -1 for an empty slot."""
    deviation = np.full(len(rows), np.nan)
    for slot in range(len(rows)):
        view, value = views[slot], values[slot]
        view["value"], view["season"], view["peer"], view["warm"] = np.nan, 0, 0, False
        view["centre"], view["scale"], view["doubt"] = 0, 0, 0
        if rows[slot] < 0 or np.isnan(value):
            continue
        norm, value = norms[rows[slot]], min(max(value, -LARGEST), LARGEST)
        if norm["hopeless"] >= MISFITS_BORNE:
            _restart(norm)
        if norm["count"] < OPENING:
            norm["opening"][int(norm["count"])] = value
            norm["count"] += 1
            if norm["count"] == OPENING:
                _open(norm)
            continue
        if norm["scale"] == 0:
            # The first change of a constant channel has nothing to be measured against: call it outlying.
            norm["scale"] = abs(value - norm["centre"]) / OUTLYING
        view["centre"], view["scale"], view["warm"] = norm["centre"], norm["scale"], norm["count"] >= WARM_UP
        squashed = squash(value, norm["centre"], norm["scale"])
        season = _season(norm, min(max(squashed, -OUTLYING), OUTLYING), time_ms)
        view["value"] = squashed
        view["peer"] = view["season"] = season + lasting_shift(norm, squashed - season, DRIFT_SAMPLES)
        deviation[slot] = min(max(squashed - view["season"], -PEER_REACH), PEER_REACH)
        if norm["fixed"] == EVERYTHING:
            _learn_scale(norm, value)
    _guess_from_peers(norms, rows, deviation, views)
    _learn_relations(norms, rows, deviation, views)


@njit(cache=True)
def describe(norm: np.void, traits: np.ndarray) -> None:
    """A channel's side, and the usual errors of guessing it from its neighbours in time and from its peers."""
    traits[0], traits[1], traits[2] = norm["side"], np.sqrt(norm["rough"]), np.sqrt(norm["miss"])


@njit(cache=True)
def follow(norms: np.ndarray, values: np.ndarray, time_ms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Observe a whole history of one bank. Returns the views and the traits of every cell."""
    views, traits = np.empty(values.shape, VIEW), np.empty((len(values), len(norms), 3), np.float32)
    rows = np.arange(len(norms))
    for sample in range(len(values)):
        observe(norms, rows, values[sample], time_ms[sample], views[sample])
        for slot in rows:
            describe(norms[slot], traits[sample, slot])
    return views, traits


def fit_norms(values: np.ndarray, time_ms: np.ndarray) -> np.ndarray:
    """Norms of one bank that no longer learn, for the model of one series."""
    norms = np.zeros(values.shape[1], NORM)
    follow(norms, values, time_ms)
    known = norms["count"] >= WARM_UP
    # Relations learned on the way are measured in units that were still moving, so learn them again.
    settled = norms.copy()
    settled["fixed"], settled["pairs"], settled["misfits"], settled["hopeless"] = RELATIONS, 0, 0, 0
    settled["drift"] = 0
    follow(settled, np.where(known, values, np.nan), time_ms)
    settled["fixed"], settled["summed"], settled["drift"] = NOTHING, 0, 0
    settled[~known] = np.zeros((), NORM)
    return settled
