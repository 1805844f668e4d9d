"""The models that have reached a site, and how long it waits for those that have not."""

import threading
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

# A neighbour in step is at most one round ahead.
HELD_ROUNDS = 2
_ALLOWANCE_A_ROUND = 0.01  # in timeouts
_ISOLATION = 5  # timeouts


@dataclass
class _Slot:
    newest: int
    """The latest round that the neighbour has sent."""
    allowance: float
    """The seconds by which it may still trail the others."""
    present: bool
    """False from when it was given up on until it sends again."""
    heard_at: float
    models: deque[tuple[int, memoryview]] = field(default_factory=lambda: deque(maxlen=HELD_ROUNDS))

    def take(self, number: int) -> memoryview | None:
        """This round's model. From a neighbour that is out of step, the nearest not yet used."""
        while len(self.models) > 1 and self.models[1][0] <= number:
            self.models.popleft()
        return self.models.popleft()[1] if self.models else None


class Mailbox:
    """Half of the neighbours set a round's pace. Each of the rest is awaited on its allowance.

    An allowance starts at one timeout. A round adds a hundredth of that, and the time that the
    round itself took. So neither a dead neighbour nor one that comes and goes costs a timeout in
    every round.
    """

    def __init__(
        self, neighbours: Collection[int], absent: Collection[int], done: int, timeout: float
    ) -> None:
        now = time.monotonic()
        self._slots = {n: _Slot(done, timeout, n not in absent, now) for n in neighbours}
        self._timeout, self._round_began = timeout, now
        self._changed = threading.Condition()
        self.round_seconds = 0.0
        """How long the latest round took, leaving out stragglers and waits in vain."""

    def put(self, sender: int, number: int, model: memoryview) -> bool:
        """Keep a model, unless its sender has already sent this round or a later one."""
        with self._changed:
            slot = self._slots[sender]
            if number <= slot.newest:
                return False
            slot.newest, slot.present, slot.heard_at = number, True, time.monotonic()
            slot.models.append((number, model))
            self._changed.notify()
            return True

    def present(self) -> list[int]:
        return [neighbour for neighbour, slot in self._slots.items() if slot.present]

    def common_round(self) -> int:
        """The round that all live neighbours have reached, or 0 unless most neighbours are live.

        So liars raise it only where they are most of the neighbours and the rest are silent.
        """
        lately = time.monotonic() - self._timeout
        live = [slot.newest for slot in self._slots.values() if slot.heard_at > lately]
        return min(live) if 2 * len(live) > len(self._slots) else 0

    def take(self, number: int) -> dict[int, memoryview]:
        """Wait for this round's models. Raise `TimeoutError` if every neighbour stays silent."""
        with self._changed:
            self._wait_for_half(number)
            self._wait_for_rest(number)
            models = {neighbour: slot.take(number) for neighbour, slot in self._slots.items()}
        self._round_began = time.monotonic()
        return {neighbour: model for neighbour, model in models.items() if model is not None}

    def _wait_for_half(self, number: int) -> None:
        def late() -> list[_Slot]:
            return [s for s in self._slots.values() if s.present and s.newest < number]

        def enough() -> bool:
            return 0 < len(self.present()) >= 2 * len(late())

        began = time.monotonic()
        if self._changed.wait_for(enough, self._timeout):
            return
        for slot in late():
            slot.present, slot.allowance = False, 0.0
        # A site that trained on alone would drift away, and be refused when it came back.
        if not self._changed.wait_for(self.present, (_ISOLATION - 1) * self._timeout):
            raise TimeoutError(f"no neighbour was heard for {time.monotonic() - began:.0f} seconds")
        self._round_began = time.monotonic()  # a wait in vain earns nobody an allowance

    def _wait_for_rest(self, number: int) -> None:
        paced = time.monotonic()
        self.round_seconds = paced - self._round_began
        earned = _ALLOWANCE_A_ROUND * self._timeout + self.round_seconds
        for slot in self._slots.values():
            slot.allowance = min(slot.allowance + earned, self._timeout)
            if slot.present:
                self._wait_for(slot, number, paced)

    def _wait_for(self, slot: _Slot, number: int, since: float) -> None:
        left = since + slot.allowance - time.monotonic()
        slot.present = self._changed.wait_for(lambda: slot.newest >= number, left)
        spent = max(0.0, slot.heard_at - since) if slot.present else slot.allowance
        slot.allowance = max(0.0, slot.allowance - spent)
