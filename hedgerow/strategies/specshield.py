from typing import Any

from hedgerow.defenses.specshield import shield
from hedgerow.strategies.defended import Defended


class SpecShield(Defended):
    """A drop-in for FedAvg that admits only the clients that answer probes as training does.

    It takes FedAvg's arguments and those of `Defended`, and needs none. A probe is two extra
    training messages. A client gets one when it first appears, and all proven clients get one
    in a secret round out of every `audit_every`. An unproven client gets up to three in a round,
    and then more after 1, 3 and every 9 rounds. A new dispute among the proven clients brings
    an audit at once, at most every third round. Set `converging` if your clients train to
    convergence. With `evaluate_trusted`, it withstands a majority that trains on poisoned data.
    """

    def __init__(
        self,
        *args: Any,
        audit_every: int = shield.AUDIT_EVERY,
        converging: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            shield.SpecShield(audit_every=audit_every, converging=converging), *args, **kwargs
        )
