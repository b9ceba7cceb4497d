"""From pulses to incidents. It does no I/O and reads no clock, so that the incident agent and replay can share it.

An incident opens when many series are unusual at once, by the deployment's own standards; when one is plainly broken;
when a rule says so; or when a place falls silent.
"""

from collections import defaultdict
from itertools import groupby

import msgspec

from detectors.time_units import MINUTE_MS
from stream.events import SEVERITIES, Incident, Members
from stream.incidents.background import Background
from stream.incidents.case import CALM_MS, Case, Member, strength_of_places
from stream.incidents.census import Census
from stream.incidents.places import locate
from stream.incidents.pulse import BEAT_MS, RULED, Decision, Pulse, Sign, Subject

# Signs are weighed together in steps of this length, once a step is over.
STEP_MS = 10_000
FRESH_MS = 90_000
# A sign that is late by up to this much counts as if it were of now. An older one is history.
LATE_MS = 60 * MINUTE_MS
# For this long after it fired, an incident takes in what goes wrong anywhere; and in its own places, until they have
# been settled for the second.
SPREAD_MS, SETTLED_MS = 3 * MINUTE_MS, 10 * MINUTE_MS
# A series joins with this share of the strongest one's strength.
JOINING_SHARE = 0.1
# Only those with this share keep an incident open.
CORE_SHARE = 0.3
# Places are apart if each has this share of the strongest one's evidence, and the rest together less than the second.
RIVAL_SHARE, FOLLOWER_SHARE = 0.5, 0.1
MOST_RIVALS = 3
# An incident with this share of the evidence that would open one is not over.
HOLDING_SHARE = 0.4
# A fault counts towards the background, so that a habit is learned, but for no more than this times the threshold.
LEARNED_EXCESS = 1.5
MOST_CASES, MOST_MEMBERS = 100, 250_000
EXCUSED_MS = 5 * MINUTE_MS
CUT_SHORT = "suspended", "dismissed", "expired"

type Item = tuple[int, bool | bytes | Sign]  # a time, with whether its beat is warm, a birth or a sign


class State(msgspec.Struct):
    now_ms: int | None = None  # the end of the last step
    waiting: Pulse = msgspec.field(default_factory=Pulse)
    background: Background = msgspec.field(default_factory=Background)
    census: Census = msgspec.field(default_factory=Census)
    current: list[Member] = []  # the series that stand out now
    cases: list[Case] = []
    # The series of incidents that a person has just ended, with until when what they had done counts for nothing.
    excused: dict[bytes, int] = {}


class Tracker:
    def __init__(self, pages_per_week: float, state: State | None = None) -> None:
        self._pages_per_week, self._state = pages_per_week, state or State()
        self._background, self._census, self._cases = self._state.background, self._state.census, self._state.cases
        self._newcomers: list[Members] = []
        self._current = {member.sign.subject: member for member in self._state.current}
        self._members: dict[Subject, tuple[Case, Member]] = {
            one.sign.subject: (case, one) for case in self._cases for one in case.members if not one.has_moved
        }

    def state(self) -> State:
        return msgspec.structs.replace(self._state, current=list(self._current.values()))

    @property
    def open(self) -> list[Incident]:
        return [case.told for case in self._cases if case.told]

    def newcomers(self) -> list[Members]:
        """The series that have joined incidents since the last call."""
        newcomers, self._newcomers = self._newcomers, []
        return newcomers

    def take(self, pulse: Pulse) -> None:
        for key in pulse.deaths:
            self._background.series = max(self._background.series - 1, 0)
            self._census.remove(key)
        self._state.waiting.extend(msgspec.structs.replace(pulse, deaths=[], decisions=[]))

    def decide(self, decision: Decision) -> list[Incident]:
        for case in self._cases:
            if case.told and case.told.id == decision.incident:
                now_ms = max(self._state.now_ms or 0, case.told.updated_at + 1)
                if decision.end_reason:
                    case.held_ms, case.end_reason = now_ms, decision.end_reason
                    for member in (member for member in case.members if not member.has_moved):
                        self._state.excused[member.sign.key] = now_ms + EXCUSED_MS
                        if own := self._current.get(member.sign.subject):
                            own.sign = msgspec.structs.replace(own.sign, fresh=0.0)
                    return [self._close(case, now_ms)]
                case.acknowledged_by = decision.acknowledged_by
                return list(filter(None, [case.event(now_ms)]))
        return []

    def finish(self) -> list[Incident]:
        """Nothing more will come."""
        return self.advance(self._state.waiting.latest_ms + STEP_MS)

    def advance(self, until_ms: int) -> list[Incident]:
        """Work through the steps that end by this time. What is late for its own step counts in the first of them."""
        first_ms, until_ms = (
            -(2**62) if self._state.now_ms is None else self._state.now_ms,
            until_ms // STEP_MS * STEP_MS,
        )
        if until_ms <= first_ms:
            return []
        self._state.now_ms, events = until_ms, []
        for step, items in groupby(self._take_due(until_ms), lambda item: max(item[0], first_ms) // STEP_MS):
            events += self._step(list(items), step * STEP_MS)
        return events

    def _take_due(self, until_ms: int) -> list[Item]:
        waiting, last_beat = self._state.waiting, self._background.beat
        beats = {beat for beat in waiting.beats if last_beat is None or beat > last_beat}
        warm = beats.intersection(waiting.warm_beats)
        due: list[Item] = [(beat * BEAT_MS, beat in warm) for beat in beats if beat * BEAT_MS < until_ms]
        due += sorted(birth for birth in waiting.births if birth[0] < until_ms)
        signs = (sign for sign in waiting.signs if sign.time_ms < until_ms)
        due += ((sign.time_ms, sign) for sign in sorted(signs, key=lambda sign: sign.subject))
        waiting.signs = [sign for sign in waiting.signs if sign.time_ms >= until_ms]
        waiting.births = [birth for birth in waiting.births if birth[0] >= until_ms]
        waiting.beats = [beat for beat in beats if beat * BEAT_MS >= until_ms]
        waiting.warm_beats = list(warm.intersection(waiting.beats))
        return sorted(due, key=lambda item: item[0])

    def _step(self, items: list[Item], start_ms: int) -> list[Incident]:
        now_ms, changed = max(items[-1][0], start_ms), []
        for time_ms, item in items:
            if isinstance(item, Sign):
                self._hear(item, start_ms)
            elif isinstance(item, bytes):
                self._background.series += 1
                self._census.add(item, time_ms)
            else:
                self._background.enter(time_ms // BEAT_MS, item, self._pages_per_week)
                self._census.age(time_ms)
                self._state.excused = {key: ms for key, ms in self._state.excused.items() if ms > time_ms}
        if not self._current and not self._cases:
            return []
        free, has_beat = self._weigh(now_ms), any(isinstance(item, bool) for _, item in items)
        for case in reversed(self._cases):
            if self._grow(case, free, now_ms) or (has_beat and case.outlasts_some(now_ms)):
                changed.append(case)
        for group in self._worth_a_page(free):
            if len(self._cases) < MOST_CASES and len(self._members) < MOST_MEMBERS:
                self._cases.append(Case(now_ms, now_ms, now_ms))
            self._join(self._cases[-1], group)
            changed.append(self._cases[-1])
        events = [event for case in changed if (event := case.event(now_ms))]
        self._newcomers += (members for case in changed for members in case.newcomers())
        return events + [self._close(case, now_ms) for case in self._cases[:] if self._is_over(case, now_ms)]

    def _hear(self, sign: Sign, start_ms: int) -> None:
        if start_ms - LATE_MS < sign.time_ms < start_ms:
            sign = msgspec.structs.replace(sign, time_ms=start_ms)
        # A full disk that is emptied is far from what it has been for days, and that is the cure, not a fault.
        is_ruled = sign.kind == "anomaly" and any((sign.key, kind, sign.channel) in self._current for kind in RULED)
        if sign.time_ms < self._state.excused.get(sign.key, sign.time_ms):
            sign = msgspec.structs.replace(sign, fresh=0.0)
        if is_ruled:
            sign = msgspec.structs.replace(sign, fresh=0.0, lasting=0.0, urgency="")
        own = self._current.setdefault(sign.subject, Member(sign, sign))
        own.sign, own.opening = sign, sign if sign.summary else own.opening
        own.is_spent = sign.alerting and (is_ruled or (own.is_spent and not sign.summary))
        if sign.subject in self._members:
            case, member = self._members[sign.subject]
            if sign.is_worse and start_ms - case.stirred_ms > SETTLED_MS:
                member.has_moved = True
                del self._members[sign.subject]
                return
            member.sign, member.opening = sign, member.opening if member.opening.summary else own.opening
            if sign.ended_ms is not None and sign.end_reason and member.is_core:
                case.held_ms, case.end_reason = max(sign.ended_ms, case.stirred_ms), sign.end_reason

    def _weigh(self, now_ms: int) -> list[Member]:
        """Give each current series its strength, forget those that have none, and return the others."""
        stirs: dict[str, float] = defaultdict(float)
        for subject, own in list(self._current.items()):
            sign, name = own.sign, locate(own.sign.key).name
            fresh = sign.fresh if now_ms - sign.time_ms <= FRESH_MS else 0.0
            if (sign.good_for_ms and now_ms - sign.time_ms > sign.good_for_ms) or not (fresh or sign.alerting):
                del self._current[subject]
            own.strength = fresh * self._background.weight(name)
            stirs[name] += fresh
        # After a loss of state, the series that are already warm are not born again.
        self._background.series = max(self._background.series, len(stirs))
        self._background.note(0.0, 0.0, stirs)
        return list(self._current.values())

    def _is_new(self, own: Member) -> bool:
        return own.sign.subject not in self._members and not own.is_spent

    def _lasting(self, sign: Sign) -> float:
        return sign.lasting * self._background.weight(locate(sign.key).name)

    def _grow(self, case: Case, free: list[Member], now_ms: int) -> bool:
        """Take from `free` what belongs to an open incident."""
        if now_ms - case.stirred_ms > SETTLED_MS:
            return False
        own_places = set(_rivals(case.members))
        is_alone = all(other is case or abs(other.fired_ms - case.fired_ms) > SPREAD_MS for other in self._cases)
        is_young = now_ms - case.fired_ms <= SPREAD_MS
        is_spreading = is_alone and is_young
        founders = (one for one in case.members if one.opening.since_ms <= case.fired_ms + SPREAD_MS)
        names = {locate(one.sign.key).name for one in founders if one.is_core and one.sign.alerting}
        is_silence, severity = case.members[0].sign.kind == "no_data", case.severity
        claimed: list[Member] = []
        rest: list[Member] = []
        for own in free:
            is_member = self._members.get(own.sign.subject, (None,))[0] is case
            spreads = is_spreading and not own.sign.urgency and (own.sign.kind == "no_data") == is_silence
            # A graver fault would be lost behind this one's summary, and miss its own routes.
            is_graver = SEVERITIES.index(own.sign.severity) > SEVERITIES.index(severity)
            spreads = spreads and not is_graver
            name, _, place = locate(own.sign.key)
            # So would one that a rule asks to be paged for. They are apart, unless they come with it or are more of it.
            is_apart = (is_graver or own.sign.urgency == "rule") and not is_young and name not in names
            (claimed if is_member or spreads or (place in own_places and not is_apart) else rest).append(own)
        free[:] = rest
        strength, threshold = sum(own.strength for own in claimed), self._background.crowd_threshold
        if strength >= HOLDING_SHARE * threshold:
            case.held_ms = now_ms
        # Or a noisy place would keep it open to every later fault.
        if strength >= threshold:
            case.stirred_ms = now_ms
        return self._join(case, claimed)

    def _join(self, case: Case, group: list[Member]) -> bool:
        """Whether anything changed."""
        strengths = [own.strength + self._lasting(own.sign) * self._is_new(own) for own in group]
        strongest = max([0.0, *strengths, *(member.strength for member in case.members)])
        changed, is_founding = False, not case.members
        for own, strength in zip(group, strengths, strict=True):
            owner, member = self._members.get(own.sign.subject, (None, None))
            is_news = own.sign.alerting and self._is_new(own)
            if owner is case and member:
                changed |= strength > member.strength
                member.strength = max(member.strength, strength)
            elif (is_news or strength > JOINING_SHARE * strongest) and len(self._members) < MOST_MEMBERS:
                if member:
                    member.has_moved = True
                is_plain = is_founding and (bool(own.sign.urgency) or own.sign.kind == "no_data")
                is_named = is_news and (is_plain or own.sign.urgency == "rule")
                case.members.append(member := Member(own.sign, own.opening, strength, is_named))
                self._members[own.sign.subject], changed = (case, member), True
        for member in case.members:
            member.is_core = member.strength >= CORE_SHARE * strongest or member.is_named or bool(member.sign.urgency)
        return changed

    def _worth_a_page(self, free: list[Member]) -> list[list[Member]]:
        background, new = self._background, list(filter(self._is_new, free))
        stirring = [own for own in free if own.strength]
        crowd = sum(own.strength for own in stirring) * (len(stirring) > 1)
        lone = max((self._lasting(own.sign) for own in new), default=0.0)
        groups = _told_apart(stirring) if crowd > background.crowd_threshold else []
        most_crowd, most_lone = LEARNED_EXCESS * background.crowd_threshold, LEARNED_EXCESS * background.lone_threshold
        background.note(min(crowd, most_crowd), min(lone, most_lone + 0.1), {})
        named = self._dead_places(new) | {
            locate(own.sign.key).place
            for own in new
            if own.sign.alerting and (own.sign.urgency or self._lasting(own.sign) > background.lone_threshold)
        }
        by_place = defaultdict(list)
        for own in free if named else ():
            by_place[locate(own.sign.key).place].append(own)
        homes = {locate(own.sign.key).place: group for group in groups for own in group}
        for place in sorted(named):
            if place in homes:
                homes[place] += [own for own in by_place[place] if not own.strength]
            else:
                groups.append(by_place[place])
        return groups if len(groups) <= MOST_RIVALS else [[own for group in groups for own in group]]

    def _dead_places(self, new: list[Member]) -> set[str]:
        silent = [own for own in new if own.sign.kind == "no_data" and own.sign.alerting]
        dead = self._census.dead_places([own.sign.key for own in silent])
        lost = [own for own in silent if locate(own.sign.key).place in dead]
        if lost and self._census.are_replaced([own.sign.key for own in lost]):
            for own in lost:
                own.is_spent = True
            return set()
        return dead

    def _is_over(self, case: Case, now_ms: int) -> bool:
        """It lasts while what is left of it would open one, and for a calm while after."""
        core = (one.sign for one in case.members if (one.is_core or one.sign.urgency) and not one.has_moved)
        alerting = [sign for sign in core if sign.alerting and sign.subject in self._current]
        lasting = sum(map(self._lasting, alerting))
        is_named = any(sign.urgency or sign.kind == "no_data" for sign in alerting)
        if is_named or (alerting and lasting >= self._background.lone_threshold):
            case.held_ms, case.end_reason = now_ms, "recovered"
        elif alerting:
            case.end_reason = "new_normal" if lasting else "recovered"
        # What a person or a rule has ended needs no time to prove calm.
        return now_ms - case.held_ms > CALM_MS or (case.end_reason in CUT_SHORT and not alerting)

    def _close(self, case: Case, now_ms: int) -> Incident:
        self._cases[:] = [other for other in self._cases if other is not case]
        for member in case.members:
            if not member.has_moved:
                del self._members[member.sign.subject]
                if member.sign.alerting and member.sign.subject in self._current:
                    self._current[member.sign.subject].is_spent = True
        return case.resolved(now_ms)


def _rivals(members: list[Member]) -> list[str]:
    """The places that are hit hardest, the hardest last."""
    places = strength_of_places(members)
    least = RIVAL_SHARE * max(places.values())
    return sorted((place for place in places if places[place] >= least), key=lambda place: (places[place], place))


def _told_apart(members: list[Member]) -> list[list[Member]]:
    """A fault that spreads disturbs many places a little. A few that are hit alike, amid calm, are unrelated."""
    places, rivals = strength_of_places(members), _rivals(members)
    stand_out = sum(places[place] for place in rivals) >= (1 - FOLLOWER_SHARE) * sum(places.values())
    if not (stand_out and 1 < len(rivals) <= MOST_RIVALS):
        return [members]
    return [[member for member in members if locate(member.sign.key).place == place] for place in rivals]
