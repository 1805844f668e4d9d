from pydantic import PositiveInt

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.errors import HedgerowError


class FlTrust(Defense):
    """Trusts updates as far as they agree with one from clean data (Cao et al., 2021)."""

    name = "fltrust"
    root_size: PositiveInt = 100
    """How many clean examples a simulation gives the server."""

    @property
    def trusted_examples(self) -> int:
        return self.root_size

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        if context.trusted is None:
            raise HedgerowError("fltrust needs an update from trusted data: give train_trusted")
        root = context.trusted()
        norms, size = inbox.norms(), root.double().norm()
        trust = (inbox.project(root) / norms / size).nan_to_num(0.0, 0.0, 0.0).clamp(min=0)
        coefficients = (trust / trust.sum() * size / norms).nan_to_num(0.0, 0.0)
        return Outcome(
            inbox.combine(coefficients), {"points away from the trusted update": trust[None] == 0}
        )
