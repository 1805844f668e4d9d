"""Algorithm 1 as printed (Eqs. 4 to 12), with an option for each point that it leaves open."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt, model_validator

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.fedavg import FedAvg
from hedgerow.defenses.geometry import oversized
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.specshield.budget import Budget
from hedgerow.defenses.specshield.clusters import NOISE, cluster, standardise
from hedgerow.defenses.specshield.interview import for_each
from hedgerow.defenses.specshield.spectrum import Floats, Profile, bands, dot, entropy, unit
from hedgerow.late import Tensor, torch

# Eq. 5 hides a model's size. This is far past anything that the paper's attacks send.
_ABSURD = 10_000
_OUTSIDE = "outside the cluster that changed most"


class SpecShieldPaper(Defense):
    """Algorithm 1 as printed: keeps the one cluster whose wavelet features change most."""

    name = "specshield-paper"
    knows_clients = probes = True
    epsilon: PositiveFloat = 0.0001
    budget: Budget | None = None
    """If given, one of the paper's bounds sets epsilon instead."""
    before: Literal["global", "sent", "upload"] = "global"
    """What the probed upload is compared with; `upload` is the client's unprobed model."""
    scale_features: Literal["none", "ratio", "spread"] = "none"
    """Scale variation: each band's log energy ratio to the next, or the spread of its sizes."""
    profile: Profile = "dwt"
    radius: PositiveFloat = 2.0
    min_samples: PositiveInt = 5
    noise: Literal["refuse", "admit", "cluster"] = "admit"
    """What becomes of DBSCAN's noise points; `cluster` lets them compete as one."""
    rank_on: Literal["raw", "standardised"] = "standardised"
    """The features that Eq. 11 takes the norm of."""
    aggregate: Literal["probed", "probe-removed", "unprobed"] = "unprobed"
    detect_every: PositiveInt = 1
    """Between detection rounds, a client's last verdict stands."""

    @model_validator(mode="after")
    def _budget_is_solvable(self) -> Self:
        if self.budget:
            self.budget.epsilon(size=1)
        return self

    def without_probes(self) -> Defense:
        return FedAvg()

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        state, notes, updates = dict(context.state), {}, inbox.updates
        if (context.round - 1) % self.detect_every == 0:
            changes: dict[int, Floats] = {}
            updates = updates if self.aggregate == "unprobed" else torch.empty_like(updates)
            for rows in context.groups(range(len(updates))):
                changes |= self._probe(inbox, rows, context, updates)
            notes = self._detect(changes) if changes else {}
            state.update({client: notes.get(client, {}).get("passed") for client in inbox.clients})
        benign = inbox.heard.new_tensor([[bool(state.get(client)) for client in inbox.clients]])
        averaged = Inbox.at_server(updates)
        absurd = oversized(averaged.norms(), _ABSURD)[None]
        aggregate = averaged.average(inbox.weights * (benign & ~absurd))
        unjudged = inbox.heard.new_tensor([[state.get(client) is None for client in inbox.clients]])
        return Outcome(
            aggregate,
            {
                "did not answer the latest probe": unjudged,
                _OUTSIDE: ~benign,
                "an update over 10,000 times the usual size": absurd,
            },
            state,
            notes,
        )

    def _probe(
        self, inbox: Inbox, rows: Sequence[int], context: Context, averaged: Tensor
    ) -> dict[int, Floats]:
        """Return how each client's features change. Probed updates go into `averaged`, if used."""
        epsilon = self.budget.epsilon(context.layout.size) if self.budget else self.epsilon
        clients, reference = [inbox.clients[row] for row in rows], context.reference
        updates = inbox.updates[rows[0] : rows[-1] + 1]
        sent = reference.add(updates.sign(), alpha=-epsilon)  # Eqs. 4 and 14: u is minus a gradient
        answers, answered = context.ask(clients, sent)
        if self.aggregate != "unprobed":
            probes = -epsilon * updates.sign() if self.aggregate == "probed" else 0
            averaged[rows[0] : rows[-1] + 1] = answers + probes
        unprobed = self.features(reference)

        def change(place: int) -> Floats:
            after = self.features(sent[place] + answers[place])
            if self.before == "global":
                return after - unprobed
            before = sent[place] if self.before == "sent" else reference + updates[place]
            return after - self.features(before)

        changes = for_each(change, np.flatnonzero(answered).tolist())
        return {clients[place]: features for place, features in changes.items()}

    def _detect(self, profiles: dict[int, Floats]) -> dict[int, dict[str, Any]]:
        changes = np.array([*profiles.values()])
        labels, points = cluster(changes, self.radius, self.min_samples)
        benign = self._benign(changes, labels)
        return {
            client: {
                "passed": bool(benign[index]),
                "cluster": int(labels[index]),
                "point": points[index].round(2).tolist(),
                "norm": float(np.linalg.norm(changes[index])),
                "profile": changes[index].tolist(),
            }
            for index, client in enumerate(profiles)
        }

    def features(self, model: Tensor) -> Floats:
        """Energy, entropy and scale variation of the normalised model's bands (Eqs. 5 to 9)."""
        spectrum = bands(unit(model.nan_to_num().cpu().double().numpy()), self.profile)
        energies = np.array([dot(band, band) for band in spectrum])
        features = [*energies, *map(entropy, spectrum)]
        if self.scale_features == "ratio":
            features += list(np.diff(np.log(energies + 1e-30)))
        elif self.scale_features == "spread":
            features += [np.abs(band).std() for band in spectrum]
        return np.array(features)

    def _benign(self, changes: Floats, labels: NDArray[np.int_]) -> NDArray[np.bool_]:
        """Choose the cluster with the highest mean squared change (Eqs. 11 and 12)."""
        strengths = np.square(changes if self.rank_on == "raw" else standardise(changes)).sum(
            axis=1
        )
        rivals = [label for label in np.unique(labels) if label != NOISE or self.noise == "cluster"]
        best = max(rivals, key=lambda label: strengths[labels == label].mean(), default=None)
        benign: NDArray[np.bool_] = (labels == best) | ((labels == NOISE) & (self.noise == "admit"))
        return benign
