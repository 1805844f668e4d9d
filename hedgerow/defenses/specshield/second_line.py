"""The robust mean behind the probe, for attackers who do train.

It needs an honest majority among the clients that reach it, or else a trusted set.
"""

from dataclasses import dataclass, fields, replace
from math import isnan

from hedgerow.defenses.base import Context
from hedgerow.defenses.geometry import cosines, shrinkage, usual_size
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.specshield import consensus, influence, trusted
from hedgerow.defenses.specshield.influence import LEAST_SAY
from hedgerow.defenses.specshield.scene import Scene
from hedgerow.defenses.specshield.spectrum import Profile
from hedgerow.defenses.specshield.triggers import carry_triggers
from hedgerow.late import Tensor, torch

OVERSIZED = "an update over ten times the usual size"
OPPOSED = "keeps pulling against the other proven clients"
TRIGGERED = "trains on a pattern that the others' data lack, as a backdoor does"
UNHELPFUL = "keeps raising the loss on the trusted set"

# How much of the past is kept: less when the news is bad.
_MEMORY, _BAD_NEWS_MEMORY, _LONG_MEMORY = 0.6, 0.2, 0.85
_SUSPECTED = 0.6  # four rounds for one trigger, and up to 15 after a series
_CREDIT, _PICKY = (-3.0, -1.5), (-1.0, 0.0)  # from the core's
_FEWEST = 3
_NEVER = 1e3


@dataclass(frozen=True)
class Conduct:
    """What is remembered of the clients, with an entry for each. NaN stands for no past."""

    accord: Tensor
    room: Tensor
    debt: Tensor
    """A fading sum of the say that a client has lost, which keeps it out of the core."""
    suspicion: Tensor
    credit: Tensor
    """A fading mean of its gains on the trusted set."""
    yardstick: Tensor
    """The usual size of an update, when it was last weighed."""

    @classmethod
    def of(cls, records: list[dict[str, float]]) -> "Conduct":
        columns = ([record.get(f.name, torch.nan) for record in records] for f in fields(cls))
        return cls(*(torch.tensor(column, dtype=torch.float64) for column in columns))

    def records(self) -> list[dict[str, float]]:
        return [
            {name: value for name, value in zip(vars(self), row, strict=True) if not isnan(value)}
            for row in torch.stack([*vars(self).values()], dim=1).tolist()
        ]


@dataclass(frozen=True)
class Blend:
    coefficients: Tensor
    """The aggregate is the updates' sum with these factors."""
    refused: dict[str, Tensor]
    conduct: Conduct
    norms: Tensor
    doubted: Tensor
    """Those refused for their size, and those that went clearly against the core this round."""


@dataclass(frozen=True)
class SecondLine:
    profile: Profile
    clustering: bool

    def blend(self, inbox: Inbox, context: Context, past: Conduct, absent: list[float]) -> Blend:
        """Weigh the updates in `inbox`.

        `absent` holds the last norms of proven clients outside this round's sample, in which a
        minority of attackers can be the majority.
        """
        before, honest = past.yardstick.nanmedian(), 1 / trusted.GROUP if context.evaluate else 0.5
        scene = Scene.of(inbox, context, absent, before, honest)
        suspicion = self._triggered(scene, honest) + _LONG_MEMORY * past.suspicion.nan_to_num(0.0)
        barred = scene.oversized | (suspicion > _SUSPECTED)
        loss_after = trusted.loss_after(inbox, context)
        credit = _credit(scene, loss_after, past.credit)
        # Whoever returns under a new name has to earn a place in the core again.
        debt = past.debt.nan_to_num(float(past.debt.isfinite().double().mean() > 0.5))

        core = latest = room = torch.ones_like(scene.norms)
        if len(core) >= _FEWEST:
            views = [cosines(scene.gram), scene.agreement]
            room = _faded(past.room, scene.allowing_for_skew(consensus.room(views)))
        votes = influence.votes_of(scene.gram, room)
        if len(core) >= _FEWEST:
            core, latest = _measure(scene, votes, barred, debt, credit)
        accord = _faded(past.accord, latest.clamp(-1, 1.5))

        say = influence.say_of(accord)
        lag = (credit - credit[core > 0].median()).nan_to_num(0.0)
        helps = influence.ramp(lag, _CREDIT)
        refused = {
            OVERSIZED: scene.oversized,
            TRIGGERED: barred & ~scene.oversized,
            UNHELPFUL: (helps < LEAST_SAY) & ~barred,
            OPPOSED: (say < LEAST_SAY) & (helps >= LEAST_SAY) & ~barred,
        }
        say = say * helps * votes * ~torch.stack([*refused.values()]).any(dim=0)
        choices = [(scene, say)]
        if loss_after:
            # A majority would set the usual size, so the trusted set chooses it, and a strictness.
            sizes = scene.norms.quantile(scene.norms.new_tensor([honest / 2, 0.5, 1 - honest / 2]))
            picky = say * influence.ramp(lag, _PICKY).clamp(min=LEAST_SAY / 5)
            choices = [(replace(scene, usual=size), s) for size in sizes for s in (say, picky)]
        mixes = [influence.coefficients(sized, core, s, debt) for sized, s in choices]
        owed = _LONG_MEMORY * (debt + 1 - say)
        return Blend(
            min(mixes, key=loss_after) if loss_after else mixes[0],
            refused,
            Conduct(accord, room, owed, suspicion, credit, scene.usual.expand_as(say)),
            scene.norms,
            doubted=scene.oversized | (latest < influence.CLEAR_OPPOSITION),
        )

    def _triggered(self, scene: Scene, honest: float) -> Tensor:
        if scene.first_layer is None:
            return torch.zeros_like(scene.norms)
        layer = scene.first_layer.numpy()
        found = torch.from_numpy(carry_triggers(layer, self.profile, self.clustering, scene.skew))
        return found * (found.mean() < honest)  # or else they may be the honest ones


def _credit(scene: Scene, loss_after: trusted.LossAfter | None, past: Tensor) -> Tensor:
    """NaN where the server has no trusted set."""
    if loss_after is None:
        return torch.full_like(past, torch.nan)

    def loss_of(shares: Tensor) -> float:
        limit = influence.CLIP_NORM * usual_size(scene.norms[shares > 0])
        return loss_after(shrinkage(scene.norms, limit) * shares)

    latest = trusted.gains(loss_of, scene.agreement)
    return latest.lerp(past, _LONG_MEMORY).where(past.isfinite(), latest / 2)


def _measure(
    scene: Scene, votes: Tensor, barred: Tensor, debt: Tensor, credit: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the core, and each client's accord with it in this round."""
    if credit.isfinite().any():
        scores = credit - (1 - votes) - _NEVER * barred
        core = consensus.best(scores, max(2, len(votes) // trusted.GROUP))
        typical = core > 0
    else:
        core = consensus.majority(scene.agreement, votes * ~barred, debt + _NEVER * barred)
        typical = torch.ones_like(barred)
    overlap = scene.likeness.overlap if scene.likeness else None
    accord = consensus.accord(scene.agreement, overlap, core, votes, typical)
    return core, scene.allowing_for_skew(accord)


def _faded(past: Tensor, latest: Tensor) -> Tensor:
    """Standing is lost in a round and regained over several, so that pausing does not pay."""
    mixed = latest.lerp(past, _MEMORY).minimum(latest.lerp(past, _BAD_NEWS_MEMORY))
    return mixed.where(past.isfinite(), latest)
