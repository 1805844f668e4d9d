"""The robust mean behind the probe, for attackers who do train.

It needs an honest majority among the clients that reach it, or else a trusted set.
"""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from hedgerow.defenses.base import Context
from hedgerow.defenses.geometry import cosines, shrinkage, usual_size
from hedgerow.defenses.inbox import Inbox, squared_distances
from hedgerow.defenses.specshield import consensus
from hedgerow.defenses.specshield.sketch import Likeness, compare, sketch
from hedgerow.defenses.specshield.spectrum import Profile
from hedgerow.defenses.specshield.triggers import carry_triggers
from hedgerow.defenses.specshield.trusted import GROUP, gains
from hedgerow.seeds import torch_generator

OVERSIZED = "an update over ten times the usual size"
OPPOSED = "keeps pulling against the other proven clients"
TRIGGERED = "trains on a pattern that the others' data lack, as a backdoor does"
UNHELPFUL = "keeps raising the loss on the trusted set"

# Multiples of a median.
_REFUSE_NORM, _CLIP_NORM, _IDLE_NORM = 10.0, 1.5, 0.6
_CAP_WEIGHT, _FITTED = 4.0, 0.25
_COPY_DISTANCE, _CROWDED = 0.25, 0.9
# Ranges of accord, over which trust and then tolerance fall to nothing.
_TRUST, _TOLERANCE = (0.5, 0.85), (-0.3, 0.1)
_CREDIT = (-2.0, -0.7)
_DISSENT, _LEAST_SAY = 0.15, 0.05
# How much of the past is kept: less when the news is bad.
_MEMORY, _BAD_NEWS_MEMORY, _LONG_MEMORY = 0.6, 0.2, 0.85
_FEWEST = 3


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

    def record(self, row: int) -> dict[str, float]:
        known = ((name, column[row]) for name, column in vars(self).items())
        return {name: float(value) for name, value in known if not value.isnan()}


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
class _Scene:
    """One round's updates, as the second line sees them."""

    gram: Tensor
    norms: Tensor
    usual: Tensor
    claimed: Tensor
    oversized: Tensor
    triggered: Tensor
    likeness: Likeness | None


@dataclass(frozen=True)
class SecondLine:
    profile: Profile
    clustering: bool

    def blend(self, inbox: Inbox, context: Context, past: Conduct, absent: list[float]) -> Blend:
        """Weigh the updates in `inbox`.

        `absent` holds the last norms of proven clients outside this round's sample, in which a
        minority of attackers can be the majority.
        """
        scene = self._survey(inbox, context, past, absent)
        if context.evaluate is None:
            return _weigh(scene, past)
        evaluate = context.evaluate
        shrink = shrinkage(scene.norms, _CLIP_NORM * scene.usual)

        def loss_after(shares: Tensor) -> float:
            step = inbox.combine((shrink * shares).to(inbox.weights))[0]
            return evaluate(context.reference + step)[0]

        latest = gains(
            loss_after, scene.likeness.agreement if scene.likeness else cosines(scene.gram)
        )
        credit = latest.lerp(past.credit, _LONG_MEMORY).where(past.credit.isfinite(), latest / 2)
        return _weigh(scene, replace(past, credit=credit))

    def _survey(self, inbox: Inbox, context: Context, past: Conduct, absent: list[float]) -> _Scene:
        gram = inbox.gram()[0].cpu()
        norms = gram.diagonal().sqrt()
        usual = _usual(torch.cat([norms, norms.new_tensor(absent)]), past.yardstick.nanmedian())
        oversized = norms > _REFUSE_NORM * usual
        gram = gram.where(~(oversized[:, None] | oversized), 0.0)

        rows, scales = inbox.sources[0].cpu(), norms.new_zeros(len(inbox.updates))
        scales[rows] = (~oversized / norms).nan_to_num(0.0, 0.0)
        generator = torch_generator(context.secret, "sketch", context.round)
        sketches = sketch(inbox.updates, scales, rows, context.layout, generator)
        triggered, likeness = torch.zeros_like(norms), None
        if sketches:
            likeness = compare(sketches, generator)
            layer = sketches[0].cpu().numpy()
            triggered = torch.from_numpy(carry_triggers(layer, self.profile, self.clustering))
        return _Scene(
            gram, norms, usual, inbox.weights[0].cpu().double(), oversized, triggered, likeness
        )


def _weigh(scene: _Scene, past: Conduct) -> Blend:
    count, likeness = len(scene.norms), scene.likeness
    raw = cosines(scene.gram)
    view = likeness.agreement if likeness else raw
    suspicion = scene.triggered.fmax(_MEMORY * past.suspicion)
    barred = scene.oversized | (suspicion > _MEMORY**2.5)
    # Whoever returns under a new name has to earn a place in the core again.
    debt = past.debt.nan_to_num(float(past.debt.isfinite().sum() > count / 2))
    trusted = bool(past.credit.isfinite().any())
    credit = past.credit.nan_to_num(0.0)

    core = latest = room = torch.ones_like(scene.norms)
    votes = _copy_votes(scene.gram)
    if count >= _FEWEST:
        room = _faded(past.room, consensus.room([raw, view]))
        # A crowd shares a vote. Refusing it would let mimics oust their victim.
        votes = votes.minimum((room / _CROWDED).square().clamp(2 / count, 1))
        if trusted:
            scores = credit - (1 - votes) - 1e3 * barred
            core = consensus.best(scores, max(2, count // GROUP))
        else:
            core = consensus.majority(view, votes * ~barred, debt + 1e3 * barred)
        typical = core > 0 if trusted else torch.ones_like(barred)
        overlap = likeness.overlap if likeness else None
        latest = consensus.accord(view, overlap, core, votes, typical)

    accord = _faded(past.accord, latest.clamp(-1, 1.5))
    say = _say(accord)
    helps = _ramp(credit - credit[core > 0].median(), _CREDIT)
    refused = {
        OVERSIZED: scene.oversized,
        TRIGGERED: barred & ~scene.oversized,
        UNHELPFUL: (helps < _LEAST_SAY) & ~barred,
        OPPOSED: (say < _LEAST_SAY) & (helps >= _LEAST_SAY) & ~barred,
    }
    say = say * helps * votes * ~torch.stack([*refused.values()]).any(dim=0)
    conduct = Conduct(
        accord,
        room,
        _LONG_MEMORY * (debt + 1 - say),
        suspicion,
        past.credit,
        scene.usual.expand(count),
    )
    doubted = scene.oversized | (latest < _TOLERANCE[0])
    return Blend(
        _coefficients(scene, say, core, say**2 * votes**2 * (1 - debt).clamp(min=0)),
        refused,
        conduct,
        scene.norms,
        doubted,
    )


def _say(accord: Tensor) -> Tensor:
    """A few dissenters may be right, and keep their say. The more there are, the less is left."""
    trust = _ramp(accord, _TRUST)
    dissent = 1 - trust
    share = (max(1.0, _DISSENT * len(accord)) / dissent.sum()).clamp(max=1).square()
    return trust + dissent * share * _ramp(accord, _TOLERANCE)


def _coefficients(scene: _Scene, say: Tensor, core: Tensor, repute: Tensor) -> Tensor:
    """Bound each client's influence, whatever size it sends and whatever count it claims."""
    inside = core > 0
    cap = scene.claimed[inside].median() * (1 + (_CAP_WEIGHT - 1) * repute)
    shrink = shrinkage(scene.norms, _CLIP_NORM * scene.usual)
    # An update with nothing in it would only water the others down.
    sizes = shrink * scene.norms * (scene.likeness.substance if scene.likeness else 1)
    busy = (sizes / (_IDLE_NORM * usual_size(sizes[inside]))).clamp(_LEAST_SAY, 1)
    weights = say * busy * scene.claimed.minimum(cap)
    return (shrink * weights / weights.sum()).nan_to_num(0.0)


def _usual(norms: Tensor, before: Tensor) -> Tensor:
    """The median norm. Clients whose data is already fitted must not pull it to nothing."""
    busy = norms[norms > _FITTED * before]
    return usual_size(norms).fmax(before.minimum(busy.median()) if len(busy) else before)


def _copy_votes(gram: Tensor) -> Tensor:
    """Give near-copies one vote between them."""
    distances = squared_distances(gram).sqrt().fill_diagonal_(torch.inf)
    close = _COPY_DISTANCE * distances.min(dim=1).values.median()
    return 1 / (1 + (distances < close).sum(dim=1).double())


def _faded(past: Tensor, latest: Tensor) -> Tensor:
    """Standing is lost in a round and regained over several, so that pausing does not pay."""
    mixed = latest.lerp(past, _MEMORY).minimum(latest.lerp(past, _BAD_NEWS_MEMORY))
    return mixed.where(past.isfinite(), latest)


def _ramp(values: Tensor, ends: tuple[float, float]) -> Tensor:
    return ((values - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)
