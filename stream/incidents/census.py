"""How many series each place has, and which are new: enough to tell a dead host from a rollout."""

from collections import Counter

import msgspec

from stream.incidents.places import locate

# A place is dead when this share of its series is silent.
DEAD_SHARE = 0.5
# Silent series have been replaced if this share as many of their names were born elsewhere, within this long.
REPLACED_SHARE, ROLLOUT_MS = 0.5, 15 * 60_000
MOST_PLACES = MOST_BIRTHS = 250_000


class Census(msgspec.Struct):
    places: dict[str, int] = {}
    births: list[tuple[int, bytes]] = []  # the latest

    def add(self, key: bytes, time_ms: int) -> None:
        place = locate(key).place
        self.places[place] = self.places.pop(place, 0) + 1
        if len(self.places) > MOST_PLACES:
            del self.places[next(iter(self.places))]
        if len(self.births) < MOST_BIRTHS:
            self.births.append((time_ms, key))

    def remove(self, key: bytes) -> None:
        if (count := self.places.pop(place := locate(key).place, 0)) > 1:
            self.places[place] = count - 1

    def age(self, now_ms: int) -> None:
        self.births = [birth for birth in self.births if now_ms - birth[0] < ROLLOUT_MS]

    def dead_places(self, silent: list[bytes]) -> set[str]:
        counts = Counter(locate(key).place for key in silent)
        return {place for place, count in counts.items() if count >= DEAD_SHARE * self.places.get(place, 0)}

    def are_replaced(self, silent: list[bytes]) -> bool:
        """By series that are younger than any of them: those that began with them are only their neighbours."""
        gone = set(silent)
        youngest_ms = max((time_ms for time_ms, key in self.births if key in gone), default=-(2**62))
        born = Counter(locate(key).name for time_ms, key in self.births if time_ms > youngest_ms + 60_000)
        return (born & Counter(locate(key).name for key in silent)).total() >= REPLACED_SHARE * len(silent)
