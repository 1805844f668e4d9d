"""Tries a module before any training, to refuse one that cannot serve and to learn its habits."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor, nn, no_grad, torch
from hedgerow.layout import Layout
from hedgerow.tasks.replica import Replica, seeded
from hedgerow.tasks.stack import can_stack

Build = Callable[[], "nn.Module"]


@dataclass(frozen=True)
class Habits:
    stacks: bool = False
    """Whether many of it can run as one stack."""
    draws: bool = False
    """Whether it uses random numbers."""
    threads: bool = True
    """Whether copies of it can train side by side."""
    rebuild: Build | None = None
    """Stands in for `deepcopy` where that fails, or leaves closures pointing at the original."""


@no_grad()
def check_fit(title: str, module: nn.Module, inputs: Tensor, classes: int) -> None:
    given, wanted = f"a batch of shape {tuple(inputs.shape)}", (len(inputs), classes)
    try:
        module.eval()
        logits = module(inputs.clone())
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise HedgerowError(
            f"{title} does not fit the data, whose inputs are float32 of shape "
            f"{tuple(inputs.shape[1:])}: {given} raised {type(error).__name__}: {cause}"
        ) from error
    is_tensor = isinstance(logits, torch.Tensor)
    found = tuple(logits.shape) if is_tensor else f"a {type(logits).__name__}"
    if found != wanted:
        raise HedgerowError(
            f"{title} does not fit the data: for {given} it returns {found}, "
            f"but {classes} classes need logits of shape {wanted}"
        )


def check_weights(title: str, module: nn.Module, layout: Layout) -> None:
    if not layout.size:
        raise HedgerowError(f"{title} has no weights to train")
    trained = {name for name, parameter in module.named_parameters() if parameter.requires_grad}
    if others := trained - {slot.name for slot in layout.spans}:
        raise HedgerowError(
            f"{title} cannot train {min(others)!r}: a weight must be real, finite, in the "
            "state_dict, and not named like a running statistic"
        )


def check_constants(title: str, builds: Mapping[str, tuple[Tensor, Tensor]]) -> None:
    for name, (first, second) in builds.items():
        if not torch.equal(first.to_dense(), second.to_dense()):
            raise HedgerowError(
                f"{title} gives {name!r} other values each time it is built. Each host builds "
                "what is frozen for itself, so draw it from torch's own generator, which is seeded"
            )


def find_habits(title: str, module: nn.Module, build: Build, inputs: Tensor) -> Habits:
    if can_stack(module, inputs):
        return Habits(stacks=True)
    with suppress(Exception):
        return _step_on_copy(module, copy.deepcopy(module), inputs)
    try:
        return replace(_step_on_copy(module, build(), inputs), rebuild=build)
    except Exception as error:
        raise HedgerowError(f"{title} failed a trial step of training: {error!r}") from error


def _step_on_copy(original: nn.Module, twin: nn.Module, inputs: Tensor) -> Habits:
    original.zero_grad()
    replica = Replica(twin, draws=False)
    ran: list[nn.Module] = []
    watching = nn.modules.module.register_module_forward_pre_hook(
        lambda layer, _: ran.append(layer)
    )
    with watching, seeded((), inputs.device), torch.enable_grad():
        before = torch.get_rng_state()
        replica.evaluate(inputs)
        logits, forwards = replica.train(inputs.clone(), ()), len(ran)
        logits.sum().backward()
        draws = not torch.equal(before, torch.get_rng_state())
    if (
        set(map(id, ran)) & set(map(id, original.modules()))
        or any(parameter.grad is not None for parameter in original.parameters())
        or not all(parameter.is_leaf for parameter in twin.parameters())
    ):
        raise ValueError("each call must make new layers, and not return those of an earlier call")
    # Recomputing activations rewinds the global generator, which no other thread may then use.
    return Habits(draws=draws, threads=not (draws and len(ran) > forwards))
