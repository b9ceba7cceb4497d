"""Follows the control topic, and copies each action into the partitions of the log that are owned here.

An engine takes an action only right after the one before it. So a copy that is repeated, by a successor or by an
instance that has lost the partition, changes nothing.
"""

from typing import NamedTuple

import structlog

from stream.agents.router import Router
from stream.agents.score_agent import ScoreAgent
from stream.agents.sorting import Sorter
from stream.control.actions import Action, SetRules, new_id
from stream.control.journal import Journal
from stream.kafka.wire import Wire, now_ms
from stream.settings import Settings

WAIT_MS = 500

log = structlog.get_logger()


class _Copied(NamedTuple):
    last_id: str = ""
    offset: int = 0  # of the log; the copies are all below it


class ControlAgent:
    def __init__(self, settings: Settings, wire: Wire, sorter: Sorter, router: Router, scorer: ScoreAgent) -> None:
        self._own = settings
        self._wire, self._sorter, self._router, self._scorer = wire, sorter, router, scorer
        self._journal, self._copied = Journal(), dict[int, _Copied]()
        self._rules: Action | None = None

    async def start(self) -> None:
        """Rules that were edited since the last start are put in force, ahead of the input that this router sends."""
        journal = self._journal
        await journal.catch_up(self._wire, self._own)
        if journal.is_edited(self._own):
            before, deed = journal.last_id, SetRules(self._own.rule_document(), at_start=True)
            await journal.record(self._wire, self._own, Action(new_id(), now_ms(), "tocsin run", "", deed))
            await journal.catch_up(self._wire, self._own)
            await self._router.announce(journal.acts_after(before))
        self._obey()
        if self._rules and journal.settings(self._own).rule_document() != self._own.rule_document():
            log.warning("rules that were applied later are in force, not this instance's own", by=self._rules.by)

    async def run(self) -> None:
        while True:
            # Before the topic is read, or a lane could be ahead of the journal.
            behind = [(lane.number, lane.census.acted, lane.offset) for lane in self._scorer.lanes if lane.recovered]
            await self._journal.catch_up(self._wire, self._own, WAIT_MS)
            self._obey()
            for number, acted, offset in behind:
                copied, last_id = self._copied.get(number, _Copied()), self._journal.last_id
                if acted != last_id and (copied.last_id != last_id or offset >= copied.offset):
                    end_offset = await self._router.announce(self._journal.acts_after(acted), [number])
                    self._copied[number] = _Copied(last_id, end_offset)

    def _obey(self) -> None:
        """The engines take up rules from the log. Routers, lanes and models do here."""
        if self._journal.rules is not self._rules:
            self._rules, in_force = self._journal.rules, self._journal.settings(self._own)
            self._sorter.obey(in_force.rules())
            self._scorer.obey(in_force)
