"""Probes clients, and decides from their evidence and their clusters who is proven."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgerow.defenses.base import Context
from hedgerow.defenses.specshield.probe import Prober, pushes_straight_back
from hedgerow.defenses.specshield.spectrum import BANDS, NOISE, Floats, Profile, cluster, length
from hedgerow.defenses.specshield.standing import SCALES, Standing
from hedgerow.late import torch

_PROBES_A_ROUND, _STRAIGHT_PROBES = 3, 3
_BLOCKS_A_ROUND = 48  # a tiny model has too few coins for one probe to prove anything
_AUDIT_BAR = 2.5
_RADIUS, _MIN_SAMPLES = 1.0, 3

Standings = dict[int, Standing]
Notes = dict[int, dict[str, Any]]


@dataclass(frozen=True)
class Examiner:
    bar: float
    company: float
    profile: Profile = "dwt"

    def examine(self, standings: Standings, updates: dict[int, Floats], context: Context) -> Notes:
        """Probe the clients whose updates are given, and bring `standings` up to date."""
        if not updates:
            return {}
        stalled = not any(standing.proven for standing in standings.values())
        for client in updates:
            if standings[client].proven:
                standings[client] = standings[client].afresh()  # past honesty is no credit

        prober = Prober(context.layout, context.reference.cpu().numpy(), self.profile)
        notes: Notes = {}
        pending = list(updates)
        tries = max(_PROBES_A_ROUND, _BLOCKS_A_ROUND // prober.blocks)
        for attempt in range(tries + _STRAIGHT_PROBES):
            straight = {client for client in pending if standings[client].straight}
            standings.update(
                _probe(prober, {c: standings[c] for c in pending}, updates, attempt, context)
            )
            # Each try draws a new plane, so the clients already judged are placed in it again.
            for client, note in self.judge(standings, list(updates)).items():
                place = {key: note[key] for key in ("cluster", "point") if key in note}
                notes[client] = note if client in pending else notes[client] | place
            failed = [client for client in pending if not notes[client]["passed"]]
            for client in set(failed) - straight:
                standings[client] = standings[client].failed(length(updates[client]))
            stalled = stalled and len(failed) == len(pending)
            pending = [
                c
                for c in failed
                if standings[c].deserves_another_try(stalled)
                and (attempt + 1 < tries or standings[c].straight)
            ]
            if not pending:
                break

        for client in updates:
            if notes[client]["passed"]:
                standings[client] = replace(standings[client], proven=True, wait=1, straight=False)
            else:
                standings[client] = standings[client].deferred(context.round)
        return notes

    def judge(self, standings: Standings, probed: list[int]) -> Notes:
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
                "norm": standings[client].norm,
                "probes": standings[client].probes,
                "cluster": int(labels[row]),
                "point": points[row].round(2).tolist(),
                "profile": dict(
                    zip(BANDS, profiles[row].reshape(len(BANDS), -1).round(4).tolist(), strict=True)
                ),
            }
        return notes


def _probe(
    prober: Prober, probed: Standings, updates: dict[int, Floats], attempt: int, context: Context
) -> Standings:
    """Send each client the global model plus, and then minus, its probe."""
    clients = list(probed)
    key = (context.secret, "coins", context.round, attempt)
    probes = np.stack(
        [
            prober.make_straight(updates[c], (*key, c))
            if s.straight
            else prober.make(updates[c], SCALES[s.rung], (*key, c))
            for c, s in probed.items()
        ]
    )
    reference = context.reference.cpu()
    plus, answered = context.ask(clients, reference + torch.from_numpy(probes))
    # A client that missed the first half is spared the second, and the server a second timeout.
    rows = np.flatnonzero(answered)
    minus, answered = context.ask(
        [clients[r] for r in rows], reference - torch.from_numpy(probes[rows])
    )
    after = {client: standing.after(None) for client, standing in probed.items()}
    for row, second, valid in zip(rows, minus.cpu().numpy(), answered, strict=True):
        client, answers = clients[row], (plus[row].cpu().numpy(), second)
        if not valid:
            continue
        if probed[client].straight:
            pushed_back = pushes_straight_back(probes[row], updates[client], *answers)
            after[client] = probed[client].after_straight(pushed_back)
        else:
            after[client] = probed[client].after(prober.read(probes[row], *answers))
    return after
