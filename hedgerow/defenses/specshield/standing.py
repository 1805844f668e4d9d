"""What the server remembers of each client, and when it probes that client again."""

from dataclasses import dataclass, field, fields, replace
from math import sqrt
from typing import Any

from hedgerow.defenses.specshield.probe import TRACE, Reading

# Epsilon as a multiple of the mean weight. Small probes fail near initialisation, where curvature
# is negative, and large ones make some models diverge: so each failure moves on to the next size.
SCALES = (2.0, 3.0, 1.2, 4.5, 0.5, 0.2)
_PROMISING = 1.0
_CLEAR = 3.0
_LONGEST_WAIT = 9
_WIPED = 0.3
# What a clear answer to a straight probe is worth, and the evidence under which one is sent.
_STRAIGHT_WORTH, _WEAK = 1.4, 2.5


@dataclass(frozen=True)
class Standing:
    proven: bool = False
    probes: int = 0
    """How many readings `push` and `carry` sum."""
    push: float = 0.0
    carry: float = 0.0
    last: tuple[float, float] | None = None
    """The latest reading's push and carry, or None if that probe got no valid answer."""
    norm: float = 0.0
    """The size of its latest response."""
    retained: float = 1.0
    """The share of its latest probe that its model still held."""
    profile: list[float] | None = None
    rung: int = 0
    """The index in `SCALES` of its next probe."""
    straight: bool = False
    """Whether its next probe is a straight one instead."""
    streak: int = 0
    """How many straight probes in a row it has answered."""
    due: int = 0
    """The round from which it is probed again, while unproven."""
    wait: int = 1
    conduct: dict[str, float] = field(default_factory=dict)
    """What the second line remembers of it."""
    size: float = 0.0
    """The norm of its latest update, while proven."""
    converged: bool = False
    """Whether it has wiped a probe out at a time when nobody responded."""
    doubted: bool = False
    """Whether that update went clearly against the others."""

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "Standing":
        """A checkpoint of format 1 also holds a `heading`, which nothing reads."""
        return cls(**{f.name: saved[f.name] for f in fields(cls) if f.name in saved})

    @property
    def evidence(self) -> float:
        if self.streak:
            return _STRAIGHT_WORTH * self.streak
        return min(self.push, self.carry) / sqrt(max(self.probes, 1))

    @property
    def promising(self) -> bool:
        return self.evidence >= _PROMISING

    @property
    def responds(self) -> bool:
        """Whether its answers set it apart from a client that ignores the model sent."""
        return self.proven and self.retained >= TRACE

    @property
    def forgets(self) -> bool:
        """Whether it wipes the probe out, as a forger does, and so does training to convergence."""
        return abs(self.retained) < _WIPED and not self.responds

    @property
    def reason(self) -> str:
        """Why an unproven client is left out."""
        if self.last is None:
            return "gave no valid answer to its probe"
        push, carry = self.last
        if push < -_CLEAR:
            return "pushes along the probe, where training pushes back"
        if push > _CLEAR and carry < _PROMISING:
            return "returns a model that owes nothing to the one sent (see the option `converging`)"
        return "not yet proven by its probes" if self.promising else "does not respond to probes"

    def deserves_another_try(self, stalled: bool) -> bool:
        """Whether a failed probe is followed by another in the same round."""
        return self.proven or self.promising or self.straight or (stalled and not self.forgets)

    def afresh(self) -> "Standing":
        return replace(self, probes=0, push=0.0, carry=0.0, streak=0)

    def after(self, reading: Reading | None) -> "Standing":
        if reading is None:
            return replace(self, last=None, retained=1.0, straight=False, streak=0)
        # A bad start must not be a debt for good: that would be a ban.
        before = self if self.evidence > 0 and not self.streak else self.afresh()
        return replace(
            before,
            probes=before.probes + 1,
            push=before.push + reading.push,
            carry=before.carry + reading.carry,
            last=(reading.push, reading.carry),
            norm=reading.norm,
            retained=reading.retained,
            profile=reading.profile(),
        )

    def after_straight(self, pushed_back: bool) -> "Standing":
        """One coin is easily guessed, so such answers count only in an unbroken series."""
        return replace(self, straight=pushed_back, streak=(self.streak + 1) * pushed_back)

    def failed(self, size: float) -> "Standing":
        """Choose what follows a probe with many coins, given the norm of the client's update."""
        weak = self.last is not None and self.last[0] < _WEAK
        straight = weak and self.norm > TRACE * size and not self.forgets
        return replace(self, rung=(self.rung + 1) % len(SCALES), straight=straight)

    def deferred(self, now: int) -> "Standing":
        """Leave it unproven. The longer it shows nothing, the less often it costs a probe."""
        wait = 1 if self.promising else self.wait
        return replace(
            self, proven=False, straight=False, due=now + wait, wait=min(3 * wait, _LONGEST_WAIT)
        )


Standings = dict[int, Standing]
