"""Sends clients one probe each, and reads their answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from hedgerow.cores import on_each_core
from hedgerow.defenses.base import Context
from hedgerow.defenses.specshield.probe import Prober, pushes_straight_back
from hedgerow.defenses.specshield.spectrum import Floats
from hedgerow.defenses.specshield.standing import SCALES, Standing, Standings
from hedgerow.late import torch

Result = TypeVar("Result")


def for_each(work: Callable[[int], Result], clients: Sequence[int]) -> dict[int, Result]:
    return dict(zip(clients, on_each_core(work, clients, torch.device("cpu")), strict=True))


def interview(
    prober: Prober,
    probed: Standings,
    updates: Mapping[int, Floats],
    enough: Mapping[int, float],
    attempt: int,
    context: Context,
) -> Standings:
    """Send each client the global model plus its probe, and return the new standings.

    That answer is compared with the client's own update. Only where this gives less than `enough`
    evidence does the model minus the probe follow, which halves the noise and doubles the cost.
    """
    reference = context.reference.cpu()

    def probe(client: int) -> Floats:
        """Made again each time, which is cheaper than holding a model for each client."""
        key, standing = (context.secret, "coins", context.round, attempt, client), probed[client]
        if standing.straight:
            return prober.make_straight(updates[client], key)
        return prober.make(updates[client], SCALES[standing.rung], key)

    def ask(clients: list[int], sign: int) -> dict[int, Floats]:
        models = (reference.add(torch.from_numpy(probe(c)), alpha=sign) for c in clients)
        answers, valid = context.ask(clients, models)
        rows = zip(clients, answers.cpu().numpy(), valid, strict=True)
        return {client: answer for client, answer, is_valid in rows if is_valid}

    def read_half(client: int) -> Standing | None:
        if probed[client].straight:
            return None
        # The two models lie half a probe to either side of their midpoint.
        half = prober.read(probe(client) / 2, plus[client], updates[client])
        clear = min(half.push, half.carry) > enough[client]
        return probed[client].after(replace(half, norm=2 * half.norm)) if clear else None

    def read_whole(client: int) -> Standing:
        standing, answers = probed[client], (plus[client], minus[client])
        if standing.straight:
            pushed_back = pushes_straight_back(probe(client), updates[client], *answers)
            return standing.after_straight(pushed_back)
        return standing.after(prober.read(probe(client), *answers))

    plus = ask(list(probed), 1)
    settled = {client: now for client, now in for_each(read_half, list(plus)).items() if now}
    # A client that missed the first half is spared the second, and the server a second timeout.
    minus = ask([client for client in plus if client not in settled], -1)
    unanswered = {client: standing.after(None) for client, standing in probed.items()}
    return unanswered | settled | for_each(read_whole, list(minus))
