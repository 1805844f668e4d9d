from math import acos, tan

from pydantic import Field, PositiveFloat, PositiveInt

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.geometry import OVERSIZED, oversized, usual_size
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor, functional, torch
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
        if rows:
            clients = [inbox.clients[row] for row in rows]
            abnormalities = self._test(clients, inbox.updates[rows], context)
            for client, abnormality in zip(clients, abnormalities.tolist(), strict=True):
                state[client] = (
                    state[client][0] - self.penalty * abnormality,
                    state[client][1] + 1,
                )
        trust = inbox.weights.new_tensor([[state[client][0] for client in inbox.clients]])
        huge, expelled = oversized(inbox.norms())[None], trust <= 0
        weights = trust.masked_fill(huge | expelled, -torch.inf).softmax(dim=1).nan_to_num(0.0)
        return Outcome(
            inbox.combine(weights), {OVERSIZED: huge, "lost all trust in tests": expelled}, state
        )

    def _test(self, clients: list[int], updates: Tensor, context: Context) -> Tensor:
        """Return minus the cosine of test and answer, over the answer's size."""
        sizes = Inbox.at_server(updates).norms()
        directions = updates / sizes.clamp(min=1e-30)[:, None].to(updates)
        noise = torch.randn(
            updates.shape, generator=torch_generator(context.secret, context.round)
        ).to(updates)
        noise -= (noise * directions).sum(dim=1, keepdim=True) * directions
        tests = functional.normalize(
            directions + tan(acos(self.cosine)) * functional.normalize(noise)
        )
        # The paper's unit is a normalised gradient. For model updates it is the usual update.
        unit = float(usual_size(sizes))
        answers, answered = context.ask(clients, context.reference + unit * tests)
        lengths = Inbox.at_server(answers).norms()
        agreement = ((tests * answers).sum(dim=1) / lengths).nan_to_num(0.0, 0.0, 0.0)
        abnormalities = (
            (-agreement * unit / lengths).nan_to_num(0.0).clamp(-1 / self.penalty, 1 / self.penalty)
        )
        return abnormalities.where(torch.tensor(answered, device=answers.device), 1.0)
