"""The default defence: admit the clients that answer FGSM probes as training does."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

from pydantic import Field, PositiveFloat, PositiveInt

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.median import Median, coordinate_median
from hedgerow.defenses.specshield.examiner import Examiner, Notes
from hedgerow.defenses.specshield.second_line import Blend, Conduct, SecondLine
from hedgerow.defenses.specshield.spectrum import Profile
from hedgerow.defenses.specshield.standing import Standing, Standings
from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor
from hedgerow.seeds import derive_seed, numpy_generator

AUDIT_EVERY = 10
_ALARM_GAP, _PATIENCE, _SURPRISE = 3, 3, 4
# Even with nine attackers in ten, so many clients hold an honest one 999 times in 1000.
_CENSUS = 66
# So many times the connected clients are remembered, and then those who left are forgotten.
_REMEMBERED = 4


class SpecShield(Defense):
    """Admits the clients that answer FGSM probes as training does. Needs no honest majority."""

    name = "specshield"
    knows_clients = probes = True
    bar: PositiveFloat = 4.0
    """The evidence, in standard deviations, that proves a client."""
    company: float = Field(1.0, ge=0, le=1)
    """How far a client's cluster moves its bar. At zero, no clusters are used anywhere."""
    profile: Profile = "dwt"
    second_line: bool = True
    """Whether a robust mean stands behind the probe. Without it, the proven are just averaged."""
    root_size: PositiveInt | None = None
    """How many clean examples a simulation gives the server, as its trusted set."""
    audit_every: PositiveInt = AUDIT_EVERY
    """One secret round in so many probes the proven clients again."""
    converging: bool = False
    """Declares that honest clients train to convergence, so that the median always judges."""

    @property
    def trusted_examples(self) -> int | None:
        return self.root_size

    def without_probes(self) -> Defense:
        return _Unprobed(**vars(self))

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        if self.root_size and context.evaluate is None:
            raise HedgerowError("defense.root-size needs a simulation, or else evaluate_trusted")
        connected = {*context.connected(), *inbox.clients}
        remembered = context.state.get("clients", {})
        known = {*remembered, *inbox.clients}
        if len(known) > _REMEMBERED * len(connected):
            known &= connected
        standings = {c: Standing.of(remembered.get(c, {})) for c in sorted(known)}
        converging = self.converging or context.state.get("converging", False)
        notes = self._examine(
            self._due(standings, inbox, context, converging), standings, inbox, context
        )
        waited = context.state.get("waited", 0)
        if converging:
            # A client that once converged cannot end this state, or it would oust its like.
            responders = (s for s in standings.values() if s.responds and not s.converged)
            converging = self.converging or not any(responders)
        elif _uninformative(standings):
            notes |= self._take_census(standings, context)
            # Noisy honest clients need a few probes more, and forgers must not rule meanwhile.
            undecided = any(s.promising and not s.forgets for s in standings.values())
            converging = _uninformative(standings) and not (undecided and waited < _PATIENCE)
            waited += 1

        alarmed = context.state.get("alarmed", -_ALARM_GAP)
        if converging:
            standings |= {c: replace(s, converged=True) for c, s in standings.items() if s.forgets}
            outcome = _judge_by_median(standings, inbox)
        elif not self.second_line:
            outcome = _judge_by_probes_alone(standings, inbox)
        else:
            mix = self._blend(standings, inbox, context, connected)
            # A new quarrel among the proven may mean that some have turned, perhaps a majority.
            if mix and _new_doubt(standings, inbox, mix) and context.round >= alarmed + _ALARM_GAP:
                alarmed = context.round
                proven = _proven(standings, inbox)
                unaudited = [client for client in proven if client not in notes]
                notes |= self._examine(unaudited, standings, inbox, context)
                if _proven(standings, inbox) != proven:
                    mix = self._blend(standings, inbox, context, connected)
            outcome = _judge_by_probes(standings, inbox, mix)
        clients = {client: dict(vars(standing)) for client, standing in standings.items()}
        state = {"clients": clients, "alarmed": alarmed, "converging": converging, "waited": waited}
        return replace(outcome, state=state, notes=notes)

    def _due(
        self, standings: Standings, inbox: Inbox, context: Context, converging: bool
    ) -> list[int]:
        window, offset = divmod(context.round - 1, self.audit_every)
        audit = offset == derive_seed(context.secret, "audit", window) % self.audit_every
        # Otherwise an audit would promise peace until the next window.
        audit |= (
            derive_seed(context.secret, "surprise", context.round) % (_SURPRISE * self.audit_every)
            == 0
        )
        stalled = not (_proven(standings, inbox) or converging)
        return [
            client
            for client in inbox.clients
            if stalled
            or (audit if standings[client].proven else standings[client].due <= context.round)
        ]

    def _examine(
        self, clients: Iterable[int], standings: Standings, inbox: Inbox, context: Context
    ) -> Notes:
        rows = {client: row for row, client in enumerate(inbox.clients)}
        updates = {client: inbox.updates[rows[client]].cpu().numpy() for client in clients}
        trusted = [client for client in updates if standings[client].proven]
        notes = Examiner(self.bar, self.company, self.profile).examine(standings, updates, context)
        found_out = sum(not standings[client].proven for client in trusted)
        if found_out >= max(1, len(_proven(standings, inbox))):
            # They were the majority, and everyone's conduct was measured against theirs.
            standings.update({c: replace(s, conduct={}) for c, s in standings.items()})
        return notes

    def _blend(
        self, standings: Standings, inbox: Inbox, context: Context, connected: set[int]
    ) -> Blend | None:
        proven = _proven(standings, inbox)
        if not proven:
            return None
        absent = [standings.get(c, Standing()) for c in sorted(connected - set(inbox.clients))]
        return SecondLine(self.profile, clustering=self.company > 0).blend(
            inbox.only(_proven_places(standings, inbox)),
            context,
            Conduct.of([standings[client].conduct for client in proven]),
            [standing.size for standing in absent if standing.proven],
        )

    def _take_census(self, standings: Standings, context: Context) -> Notes:
        """Probe beyond the sample, so that attackers who fill it cannot switch the probes off."""
        strangers = sorted(set(context.connected()) - standings.keys())
        order = numpy_generator(context.secret, "census").permutation(len(strangers))
        clients = sorted(strangers[index] for index in order[: max(0, _CENSUS - len(standings))])
        if not clients:
            return {}
        standings.update(dict.fromkeys(clients, Standing()))
        updates, answered = context.ask(clients, context.reference.expand(len(clients), -1))
        present = [client for client, valid in zip(clients, answered, strict=True) if valid]
        return self._examine(present, standings, Inbox.at_server(updates, clients), context)


class _Unprobed(SpecShield):
    """Takes every client to have passed."""

    def _examine(
        self, clients: Iterable[int], standings: Standings, inbox: Inbox, context: Context
    ) -> Notes:
        standings.update({client: replace(standings[client], proven=True) for client in clients})
        return {}


def _uninformative(standings: Standings) -> bool:
    """Whether most clients wipe probes out, and not one responds. One responder prevents it."""
    everyone = standings.values()
    return 2 * sum(s.forgets for s in everyone) > len(everyone) and not any(
        s.responds for s in everyone
    )


def _proven(standings: Standings, inbox: Inbox) -> list[int]:
    return [client for client in inbox.clients if standings[client].proven]


def _proven_places(standings: Standings, inbox: Inbox) -> Tensor:
    return inbox.heard.new_tensor([[standings[client].proven for client in inbox.clients]])


def _unproven(standings: Standings, inbox: Inbox) -> dict[int, str]:
    return {c: standings[c].reason for c in inbox.clients if not standings[c].proven}


def _new_doubt(standings: Standings, inbox: Inbox, mix: Blend) -> bool:
    doubts = zip(_proven(standings, inbox), mix.doubted.tolist(), strict=True)
    return any(doubted and not standings[client].doubted for client, doubted in doubts)


def _judge_by_probes(standings: Standings, inbox: Inbox, mix: Blend | None) -> Outcome:
    """Blend the proven clients' updates, and note in their standings what the blend saw."""
    reasons, coefficients = _unproven(standings, inbox), dict[int, float]()
    if mix:
        proven = _proven(standings, inbox)
        coefficients = dict(zip(proven, mix.coefficients.tolist(), strict=True))
        seen = mix.conduct.records(), mix.norms.tolist(), mix.doubted.tolist()
        for client, conduct, size, doubted in zip(proven, *seen, strict=True):
            standings[client] = replace(
                standings[client], conduct=conduct, size=size, doubted=doubted
            )
        for reason, marked in mix.refused.items():
            reasons |= dict.fromkeys(compress(proven, marked.tolist()), reason)
    factors = inbox.updates.new_tensor([coefficients.get(client, 0.0) for client in inbox.clients])
    return Outcome(inbox.combine(factors), _places(reasons, inbox))


def _judge_by_probes_alone(standings: Standings, inbox: Inbox) -> Outcome:
    mean = inbox.average(inbox.weights * _proven_places(standings, inbox))
    return Outcome(mean, _places(_unproven(standings, inbox), inbox))


def _judge_by_median(standings: Standings, inbox: Inbox) -> Outcome:
    """Training still works against a probe, so a client that does not stays out."""
    reasons = {
        c: standings[c].reason
        for c in inbox.clients
        if not (standings[c].forgets or standings[c].proven)
    }
    forgetting = inbox.heard.new_tensor([[client not in reasons for client in inbox.clients]])
    median = coordinate_median(replace(inbox, heard=forgetting))
    return Outcome(median, _places(reasons, inbox), stand_in=Median.name)


def _places(reasons: dict[int, str], inbox: Inbox) -> dict[str, Tensor]:
    return {
        reason: inbox.heard.new_tensor(
            [[reasons.get(client) == reason for client in inbox.clients]]
        )
        for reason in dict.fromkeys(reasons.values())
    }
