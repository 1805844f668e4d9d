"""Probes clients, and decides from their evidence and their clusters who is proven."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgerow.defenses.base import Context
from hedgerow.defenses.specshield.clusters import NOISE, cluster
from hedgerow.defenses.specshield.interview import interview
from hedgerow.defenses.specshield.probe import Prober
from hedgerow.defenses.specshield.spectrum import BANDS, Floats, Profile, length
from hedgerow.defenses.specshield.standing import Standing, Standings

_PROBES_A_ROUND, _STRAIGHT_PROBES = 3, 3
_BLOCKS_A_ROUND = 48  # a tiny model has too few coins for one probe to prove anything
_AUDIT_BAR = 2.5
_RADIUS, _MIN_SAMPLES = 1.0, 3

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
            for group in context.groups(pending):
                probed = {client: standings[client] for client in group}
                enough = {client: self._early_bar(standings[client]) for client in group}
                standings.update(interview(prober, probed, updates, enough, attempt, context))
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

    def _early_bar(self, standing: Standing) -> float:
        """So high that a look at half a probe hardly adds to a forger's luck."""
        return 1 + (min(self.bar, _AUDIT_BAR) if standing.proven else self.bar)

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
