"""The default defence: admit the clients whose answers to FGSM probes prove that they train."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.specshield.probe import Prober, Reading
from hedgerow.defenses.specshield.second_line import blend
from hedgerow.defenses.specshield.spectrum import BANDS, NOISE, Floats, cluster
from hedgerow.defenses.specshield.standing import SCALES, Standing
from hedgerow.seeds import derive_seed

AUDIT_EVERY = 10
_PROBES_A_ROUND = 3
_BLOCKS_A_ROUND = 48  # a tiny model has too few coins for one probe to prove anything
_AUDIT_BAR = 2.5
_RADIUS, _MIN_SAMPLES = 1.0, 3

Standings = dict[int, Standing]
Notes = dict[int, dict[str, Any]]


class SpecShield(Defense):
    """Admits the clients that FGSM probes prove to be training. Needs no honest majority."""

    name = "specshield"
    modes = ("central",)
    bar: PositiveFloat = 4.0
    """The evidence, in standard deviations, that proves a client."""
    company: float = Field(1.0, ge=0, le=1)
    """How far a client's cluster lowers its bar if the cluster responds, or raises it if not."""
    audit_every: PositiveInt = AUDIT_EVERY
    """One secret round in so many probes the proven clients again."""

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        standings = {client: Standing(**context.state.get(client, {})) for client in inbox.clients}
        notes = self._examine(standings, inbox, context)

        places: dict[str, list[int]] = defaultdict(list)
        proven: list[int] = []
        for place, standing in enumerate(standings.values()):
            (proven if standing.proven else places[standing.reason]).append(place)
        coefficients = torch.zeros(len(standings), dtype=torch.float64)
        if proven:
            clients = [inbox.clients[place] for place in proven]
            past = coefficients.new_tensor([standings[client].heading for client in clients])
            gram = inbox.gram()[0].cpu()[proven][:, proven]
            mix = blend(gram, inbox.weights[0].cpu()[proven].double(), past)
            coefficients[proven] = mix.coefficients
            places["an update over ten times the usual size"] = _where(proven, mix.oversized)
            places["keeps pulling against the other proven clients"] = _where(proven, mix.opposed)
            for client, heading in zip(clients, mix.headings.tolist(), strict=True):
                standings[client] = replace(standings[client], heading=heading)

        return Outcome(
            inbox.combine(coefficients[None].to(inbox.updates.device)),
            refused={
                reason: torch.isin(inbox.sources, inbox.sources.new_tensor(refused))
                for reason, refused in places.items()
            },
            state={**context.state, **{client: dict(vars(s)) for client, s in standings.items()}},
            notes=notes,
        )

    def _examine(self, standings: Standings, inbox: Inbox, context: Context) -> Notes:
        """Probe those who are due, and bring `standings` up to date."""
        audit = self._is_audit(context)
        stalled = not any(standing.proven for standing in standings.values())
        examined = [
            client
            for client, standing in standings.items()
            if stalled or (audit if standing.proven else standing.due <= context.round)
        ]
        if not examined:
            return {}
        for client in examined:
            if standings[client].proven:
                standings[client] = standings[client].afresh()  # past honesty is no credit

        prober = Prober(context.layout, context.reference.cpu().numpy())
        updates = dict(zip(inbox.clients, inbox.updates.cpu().numpy(), strict=True))
        notes: Notes = {}
        pending = examined
        for attempt in range(max(_PROBES_A_ROUND, _BLOCKS_A_ROUND // prober.blocks)):
            scales = {client: SCALES[standings[client].rung] for client in pending}
            for client, reading in _probe(prober, updates, scales, attempt, context).items():
                standings[client] = standings[client].after(reading)
            notes.update(self._judge(standings, pending))
            failed = [client for client in pending if not notes[client]["passed"]]
            for client in failed:
                rung = (standings[client].rung + 1) % len(SCALES)
                standings[client] = replace(standings[client], rung=rung)
            stalled = stalled and len(failed) == len(pending)
            pending = [
                c for c in failed if stalled or standings[c].proven or standings[c].promising
            ]
            if not pending:
                break

        for client in examined:
            if notes[client]["passed"]:
                standings[client] = replace(standings[client], proven=True, wait=1)
            else:
                standings[client] = standings[client].deferred(context.round)
        return notes

    def _is_audit(self, context: Context) -> bool:
        window, offset = divmod(context.round - 1, self.audit_every)
        return offset == derive_seed(context.secret, "audit", window) % self.audit_every

    def _judge(self, standings: Standings, probed: list[int]) -> Notes:
        """Cluster the latest profiles, and hold each probed client to its cluster's bar."""
        profiled = [client for client, standing in standings.items() if standing.profile]
        notes: Notes = {client: {"passed": False} for client in probed}
        if not profiled:
            return notes
        profiles = np.array([standings[client].profile for client in profiled])
        evidence = np.array([standings[client].evidence for client in profiled])
        labels, points = cluster(profiles, _RADIUS, _MIN_SAMPLES)
        for row, client in enumerate(profiled):
            if client not in notes:
                continue
            bar = self.bar
            if labels[row] != NOISE:
                usual = np.median(evidence[labels == labels[row]])
                bar += self.company * (int(usual < bar / 4) - int(usual >= bar))
            if standings[client].proven:
                bar = min(bar, _AUDIT_BAR)
            notes[client] = {
                "passed": bool(evidence[row] > bar),
                "evidence": round(float(evidence[row]), 2),
                "bar": bar,
                "probes": standings[client].probes,
                "cluster": int(labels[row]),
                "point": points[row].round(2).tolist(),
                "profile": dict(
                    zip(BANDS, profiles[row].reshape(len(BANDS), -1).round(4).tolist(), strict=True)
                ),
            }
        return notes


def _probe(
    prober: Prober,
    updates: dict[int, Floats],
    scales: dict[int, float],
    attempt: int,
    context: Context,
) -> dict[int, Reading | None]:
    """Send each client in `scales` the global model plus, and then minus, its probe."""
    clients = list(scales)
    key = (context.secret, "coins", context.round, attempt)
    probes = np.stack([prober.make(updates[c], scales[c], (*key, c)) for c in clients])
    reference = context.reference.cpu()
    plus, answered = context.ask(clients, reference + torch.from_numpy(probes))
    # A client that missed the first half is spared the second, and the server a second timeout.
    rows = np.flatnonzero(answered)
    minus, answered = context.ask(
        [clients[r] for r in rows], reference - torch.from_numpy(probes[rows])
    )
    readings: dict[int, Reading | None] = dict.fromkeys(clients)
    for row, update, valid in zip(rows, minus.cpu().numpy(), answered, strict=True):
        if valid:
            readings[clients[row]] = prober.read(probes[row], plus[row].cpu().numpy(), update)
    return readings


def _where(places: list[int], mask: torch.Tensor) -> list[int]:
    return [place for place, chosen in zip(places, mask.tolist(), strict=True) if chosen]
