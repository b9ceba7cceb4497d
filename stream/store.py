"""The model store: a folder, or any fsspec URL.

Nothing is renamed, overwritten or locked, since object stores cannot do that atomically. Each change takes effect by
the creation or removal of one empty file, whose name says it all:

    versions/GROUP@vN/           a model, its origin and verdict, and last of all the file `complete`
    live/GROUP@POSITION@MODEL    a stack of promotions: the highest position is live, and a rollback removes it
    leases/OWNER@LAST_DAY@MODEL  keeps a version from being pruned
"""

import hashlib
import random
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

import fsspec
import msgspec

from detectors.errors import TocsinError
from detectors.model import MANIFEST_FILE, WEIGHTS_FILE, Model, ModelError, TrainingRange
from detectors.registry import DETECTORS, entry, shipped_model

FORMAT_VERSION = 1
VERDICT_FILE, ORIGIN_FILE = "verdict.json", "origin.txt"
# A stopped deployment renews nothing, and its checkpoints still need their models.
LEASE_DAYS = 90
_GROUP = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
_VERSION = re.compile(rf"({_GROUP})@v([1-9][0-9]*)")
_PROMOTION = re.compile(rf"({_GROUP})@([0-9]+)@({_GROUP}@(?:v[0-9]+|shipped))")
_LEASE = re.compile(rf"[0-9a-f]+@([0-9]+)@({_GROUP}@v[0-9]+)")


class Marks(msgspec.Struct, frozen=True):
    """How one model did on held-out history. docs/models.md defines each."""

    misfit: float
    recall: float
    alerts: int
    alerts_when_new: int


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """Why a candidate was promoted or turned down."""

    format_version: int = FORMAT_VERSION
    judged_at_ms: int
    against: str
    won: bool
    reason: str
    live: Marks
    candidate: Marks
    planted: int
    allowed_alerts: float
    judged_on: TrainingRange


def shipped_name(detector: str) -> str:
    return f"{detector}@shipped"


def check_detector(model: Model, group: str, detector: str) -> None:
    """A group takes models of its own detector. Stores of 0.1.0 have `curriculum@shipped` under `tfcid` groups."""
    stands_in = model.name.endswith("@shipped") and entry(model.manifest.detector).state == entry(detector).state
    if model.manifest.detector != detector and not stands_in:
        raise ModelError(f"model {model.name} is for {model.manifest.detector}, but the group {group} uses {detector}")


def _today() -> int:
    return int(time.time() // 86_400)


class ModelStore:
    def __init__(self, url: str) -> None:
        self.address = re.sub(r"(?<=://)[^/]*@", "", url)  # for messages: without a password
        with self._reaching():
            self._fs, self._root = fsspec.url_to_fs(url)

    def live(self) -> dict[str, str]:
        """The live model of each group that has had a promotion."""
        return {group: names[0] for group, names in self.promotions().items()}

    def promotions(self) -> dict[str, list[str]]:
        """For each group the live model, then those that one rollback after another would bring back."""
        return {group: [name for _, name in stack] for group, stack in self._stacks().items()}

    def versions(self) -> dict[str, list[str]]:
        """The whole versions of each group, newest first."""
        whole = {group: list(filter(self._is_complete, names)) for group, names in self._folders().items()}
        return {group: names for group, names in whole.items() if names}

    def load(self, name: str) -> Model:
        detector, _, version = name.partition("@")
        if version == "shipped" and detector in DETECTORS:
            return shipped_model(detector)
        try:
            if not self._is_complete(name):
                raise TocsinError(f"it is not in the store {self.address}")
            with self._reaching():
                files = [self._fs.cat_file(self._path("versions", name, f)) for f in (MANIFEST_FILE, WEIGHTS_FILE)]
        except TocsinError as error:
            raise ModelError(f"cannot load model {name}: {error}") from None
        return Model.parse(name, *files)

    def verdict(self, name: str) -> Verdict | None:
        """None for a model that `refresh` did not make."""
        content = self._read_if_there(name, VERDICT_FILE)
        with self._reaching():
            return None if content is None else msgspec.json.decode(content, type=Verdict)

    def origin(self, name: str) -> str:
        """Where a model came from, in words."""
        if name.endswith("@shipped"):
            return "shipped"
        return (self._read_if_there(name, ORIGIN_FILE) or b"").decode(errors="replace")

    def add(self, group: str, model: Model, verdict: Verdict | None = None, origin: str = "") -> str:
        """Store a model as the group's next version, without promoting it, and return its name."""
        if not re.fullmatch(_GROUP, group):
            raise TocsinError(f"{group!r} is not a group's name")
        self._mark_format()
        files = {VERDICT_FILE: msgspec.json.format(msgspec.json.encode(verdict))} if verdict else {}
        files |= {ORIGIN_FILE: origin.encode(errors="replace")} if origin else {}
        for attempt in range(1, 50):
            latest = self._folders().get(group, [f"{group}@v0"])[0]
            name = f"{group}@v{int(latest.rpartition('@v')[2]) + 1}"
            with self._holding(name):
                if self._claim(group, name):
                    for file, content in {**files, **model.files(), "complete": b""}.items():
                        self._write("versions", name, file, content=content)
                    return name
            time.sleep(random.uniform(0, 0.02 * attempt))
        raise TocsinError(f"the model store {self.address} does not list what was just written to it")

    def promote(self, group: str, name: str) -> None:
        """Make one of the group's versions, or a shipped model, live."""
        if name.partition("@")[0] != group and not name.endswith("@shipped"):
            raise TocsinError(f"{name} is not a version of the group {group}")
        self._mark_format()
        with self._holding(name):
            detector = self.load(name).manifest.detector
            # `prune` marks and then looks for leases; this leases and then looks for marks. One of them sees the other.
            if "pruned" in self._list("versions", name):
                raise ModelError(f"model {name} is being pruned")
            if not (stack := self._stacks().get(group)):
                stack = [(0, shipped_name(detector))]
                self._write("live", f"{group}@0@{shipped_name(detector)}")
            position, live = stack[0]
            if live != name:
                self._write("live", f"{group}@{position + 1}@{name}")

    def rollback(self, group: str) -> str:
        """Undo the group's latest promotion, and return the model that is live again."""
        stack = self._stacks().get(group, [])
        if len(stack) < 2:
            raise TocsinError(f"the group {group} has no promotion to undo: it is on the shipped model")
        self._remove("live", f"{group}@{stack[0][0]}@{stack[0][1]}")
        return stack[1][1]

    def hold(self, owner: str, names: Iterable[str], days: int = LEASE_DAYS) -> None:
        """Keep these versions from being pruned, in place of those that `owner` held before."""
        prefix = hashlib.sha256(owner.encode()).hexdigest()[:16] + "@"
        wanted = {f"{prefix}{_today() + days}@{name}" for name in names if _VERSION.fullmatch(name)}
        held = {file for file in self._list("leases") if file.startswith(prefix)}
        for file in wanted - held:
            self._write("leases", file)
        for file in held - wanted:
            self._remove("leases", file)

    def prune(self, group: str, keep: int) -> list[str]:
        """Remove all but the newest `keep` versions, the latest `keep` promoted and the leased. Returns their names."""
        for position, name in self._stacks().get(group, [])[keep:-1]:
            self._remove("live", f"{group}@{position}@{name}")
        folders = self._folders().get(group, [])
        newest = list(filter(self._is_complete, folders))[:keep]
        needed = self._needed()
        # The top folder always stays, whole or not, so that no number is used twice.
        unneeded = [name for name in folders[folders.index(newest[-1]) + 1 :] if name not in needed] if newest else []
        for name in unneeded:
            self._write("versions", name, "pruned")
        needed = self._needed()
        pruned = [name for name in unneeded if name not in needed]
        for name in pruned:
            self._remove("versions", name, "complete")
            self._remove("versions", name)
        return pruned

    def _needed(self) -> set[str]:
        """The leased and the promoted, read in this order: `promote` gives up its lease once the promotion stands."""
        needed = set()
        for lease in filter(None, map(_LEASE.fullmatch, self._list("leases"))):
            if int(lease[1]) < _today():
                self._remove("leases", lease[0])
            else:
                needed.add(lease[2])
        return needed.union(*self.promotions().values())

    @contextmanager
    def _holding(self, name: str) -> Iterator[None]:
        owner = uuid4().hex
        self.hold(owner, [name], days=1)
        try:
            yield
        finally:
            self.hold(owner, [])

    def _claim(self, group: str, name: str) -> bool:
        """Each writer signs a new version's folder and then looks: at most one finds itself alone, and at the top."""
        signature = f"claim-{uuid4().hex}"
        self._write("versions", name, signature)
        return self._list("versions", name) == [signature] and self._folders()[group][0] == name

    def _folders(self) -> dict[str, list[str]]:
        """Versions by group, newest first, whole or not."""
        matches = filter(None, map(_VERSION.fullmatch, self._list("versions")))
        folders: dict[str, list[str]] = {}
        for match in sorted(matches, key=lambda match: -int(match[2])):
            folders.setdefault(match[1], []).append(match[0])
        return folders

    def _is_complete(self, name: str) -> bool:
        return bool(_VERSION.fullmatch(name)) and "complete" in self._list("versions", name)

    def _stacks(self) -> dict[str, list[tuple[int, str]]]:
        """Positions and models by group, from the top. Promotions made at once share a position, and sort by name."""
        stacks: dict[str, list[tuple[int, str]]] = {}
        for file in self._list("live"):
            if (marker := re.fullmatch("format-([0-9]+)", file)) and int(marker[1]) > FORMAT_VERSION:
                raise TocsinError(
                    f"the model store {self.address} has format {marker[1]}; this tocsin reads up to {FORMAT_VERSION}"
                )
            if promotion := _PROMOTION.fullmatch(file):
                stacks.setdefault(promotion[1], []).append((int(promotion[2]), promotion[3]))
        return {group: sorted(stack, reverse=True) for group, stack in stacks.items()}

    def _mark_format(self) -> None:
        if not self._stacks():
            self._write("live", f"format-{FORMAT_VERSION}")

    def _path(self, *parts: str) -> str:
        return "/".join([self._root.rstrip("/"), *parts])

    def _list(self, *parts: str) -> list[str]:
        with self._reaching(), suppress(FileNotFoundError):
            self._fs.invalidate_cache()
            return [path.rstrip("/").rpartition("/")[2] for path in self._fs.ls(self._path(*parts), detail=False)]
        return []

    def _read_if_there(self, name: str, file: str) -> bytes | None:
        if not _VERSION.fullmatch(name) or file not in self._list("versions", name):
            return None
        with self._reaching():
            return self._fs.cat_file(self._path("versions", name, file))

    def _write(self, *parts: str, content: bytes = b"") -> None:
        # Object stores need no folders, and there `makedirs` means creating the bucket, which a role may not do.
        with suppress(Exception):
            self._fs.pipe_file(self._path(*parts), content)
            return
        with self._reaching():
            with suppress(PermissionError):  # the write then says what is really forbidden
                self._fs.makedirs(self._path(*parts[:-1]), exist_ok=True)
            self._fs.pipe_file(self._path(*parts), content)

    def _remove(self, *parts: str) -> None:
        with self._reaching(), suppress(FileNotFoundError):
            self._fs.rm(self._path(*parts), recursive=True)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each of fsspec's back ends raises its own kinds
            raise TocsinError(f"cannot use the model store {self.address}: {error}") from None
