"""Finding the series that make a batch fail."""

from collections.abc import Callable, Collection, Container

# More than this, and the fault is in the model or the machine.
MAX_CULPRITS = 16


class _Everyone:
    """Holds every key, and remembers which were asked about."""

    def __init__(self) -> None:
        self.asked: set[bytes] = set()

    def __contains__(self, key: object) -> bool:
        assert isinstance(key, bytes)
        self.asked.add(key)
        return True


def culprits(passes: Callable[[Container[bytes]], bool], known: Collection[bytes]) -> list[bytes] | None:
    """`passes` tries the batch without some series. Those `known` are always left out. None if no few are to blame."""
    everyone = _Everyone()
    if not passes(everyone):
        return None
    found: list[bytes] = []
    suspects = [sorted(everyone.asked.difference(known))]
    while suspects and len(found) <= MAX_CULPRITS:
        group = suspects.pop()
        if passes(everyone.asked.difference(group)):
            continue
        if len(group) <= 1:
            found += group
        else:
            suspects += [group[len(group) // 2 :], group[: len(group) // 2]]
    return found if 0 < len(found) <= MAX_CULPRITS else None
