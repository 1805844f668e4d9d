from __future__ import annotations

from math import acos, tan

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.geometry import OVERSIZED, oversized, usual_size
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor, functional, torch
from hedgerow.memory import empty_matrix
from hedgerow.seeds import torch_generator


class Recess(Defense):
    """Sends clients their own update as the aggregate, and scores answers (Yan et al., 2023)."""

    name = "recess"
    knows_clients = probes = True
    cosine: float = Field(0.95, gt=0, le=1)
    penalty: PositiveFloat = 0.1
    tests: PositiveInt = 10
    """Each client is tested in so many of its first rounds."""

    def without_probes(self) -> Defense:
        return self.model_copy(update={"tests": 0})

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        state = dict.fromkeys(inbox.clients, (1.0, 0)) | dict(context.state)
        rows = [
            row
            for row, c in enumerate(inbox.clients)
            if state[c][0] > 0 and state[c][1] < self.tests
        ]
        norms, generator = inbox.norms(), torch_generator(context.secret, context.round)
        # The paper's unit is a normalised gradient. For model updates it is the usual update.
        unit = float(usual_size(norms[rows]))
        for batch in map(list, context.groups(rows)):
            clients = [inbox.clients[row] for row in batch]
            tests = self._tests(inbox.updates, batch, norms, generator)
            abnormalities = self._abnormalities(clients, tests, unit, context)
            for client, abnormality in zip(clients, abnormalities.tolist(), strict=True):
                state[client] = (
                    state[client][0] - self.penalty * abnormality,
                    state[client][1] + 1,
                )
        trust = inbox.weights.new_tensor([[state[client][0] for client in inbox.clients]])
        huge, expelled = oversized(norms)[None], trust <= 0
        weights = trust.masked_fill(huge | expelled, -torch.inf).softmax(dim=1).nan_to_num(0.0)
        return Outcome(
            inbox.combine(weights), {OVERSIZED: huge, "lost all trust in tests": expelled}, state
        )

    def _tests(
        self, updates: Tensor, rows: list[int], norms: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Unit vectors at random, each at the set angle to its row of `updates`."""
        noise = torch.from_numpy(empty_matrix(len(rows), updates.shape[1], np.dtype("float32")))
        tests = noise.normal_(generator=generator).to(updates)
        for test, row, size in zip(
            tests, rows, norms[rows].clamp(min=1e-30).to(updates), strict=True
        ):
            direction = updates[row] / size
            test.addcmul_(direction, test @ direction, value=-1)
            functional.normalize(test, dim=0, out=test).mul_(tan(acos(self.cosine))).add_(direction)
            functional.normalize(test, dim=0, out=test)
        return tests

    def _abnormalities(
        self, clients: list[int], tests: Tensor, unit: float, context: Context
    ) -> Tensor:
        """Return minus the cosine of test and answer, over the answer's size."""
        answers, answered = context.ask(clients, (context.reference + unit * t for t in tests))
        lengths = Inbox.at_server(answers).norms()
        along = torch.stack(list(map(torch.dot, tests, answers)))
        agreement = (along / lengths).nan_to_num(0.0, 0.0, 0.0)
        abnormalities = (
            (-agreement * unit / lengths).nan_to_num(0.0).clamp(-1 / self.penalty, 1 / self.penalty)
        )
        return abnormalities.where(torch.tensor(answered, device=answers.device), 1.0)
