"""Runs many models of one plain architecture at once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping

from hedgerow.late import Tensor, nn, no_grad, torch

Forward = Callable[[Mapping[str, Tensor], Tensor], Tensor]


def rows_of(stacks: Mapping[str, Tensor], rows: int | slice | tuple[int, ...]) -> dict[str, Tensor]:
    return {name: stack[rows] for name, stack in stacks.items()}


@no_grad()
def can_stack(module: nn.Module, inputs: Tensor) -> bool:
    """Whether the module is a plain chain, with nothing shared, frozen, hooked or remembered."""
    from hedgerow.tasks.layers import AgainstZero

    plain_layers = {
        *(nn.Linear, nn.Conv2d, nn.Flatten, nn.MaxPool2d, nn.AvgPool2d, AgainstZero),
        *(nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid),
    }
    if type(module) is not nn.Sequential or len(module) != len(list(module.children())):
        return False
    trained = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
    if trained != list(module.state_dict()) or any(map(_is_hooked, module.modules())):
        return False
    for layer in module:
        if type(layer) not in plain_layers or getattr(layer, "inplace", False):
            return False
        if isinstance(layer, nn.Linear) and inputs.dim() != 2:
            return False
        inputs = layer(inputs)
    return True


def _is_hooked(layer: nn.Module) -> bool:
    return any(hooks for name, hooks in vars(layer).items() if name.endswith("_hooks"))


def stacked(module: nn.Module, depth: int = 1, prefix: str = "") -> Forward:
    """Return the module's forward pass as a function of named parameters and inputs.

    Parameters and inputs have `depth` more leading dimensions than usual, and the inputs' may be
    of size one, to be shared. The function is for one thread only.
    """
    if isinstance(module, nn.Sequential):
        layers = [
            stacked(layer, depth, f"{prefix}{name}.") for name, layer in module.named_children()
        ]

        def chain(parameters: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
            for layer in layers:
                inputs = layer(parameters, inputs)
            return inputs

        return chain
    if isinstance(module, nn.Linear) and module.bias is not None:
        return lambda p, inputs: _affine(p[f"{prefix}weight"], p[f"{prefix}bias"], inputs)
    if next(module.parameters(), None) is None:
        return lambda _, x: module(x.flatten(0, depth)).unflatten(0, x.shape[: depth + 1])
    return _mapped(module, depth, prefix)


def _affine(weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    """Written out, because `vmap` costs more than the arithmetic of a small layer."""
    stack = weight.shape[:-2]
    # Models that share their inputs are multiplied as one taller matrix.
    groups = inputs.shape[:-2].numel()
    outputs = torch.baddbmm(
        bias.reshape(groups, -1, 1),
        weight.reshape(groups, -1, weight.shape[-1]),
        inputs.reshape(groups, -1, inputs.shape[-1]).mT,
    )
    return outputs.view(*stack, weight.shape[-2], -1).mT


def _mapped(module: nn.Module, depth: int, prefix: str) -> Forward:
    # `functional_call` swaps a module's parameters while it runs, so threads cannot share one.
    private = copy.deepcopy(module)
    names = [name for name, _ in module.named_parameters()]

    def single(parameters: dict[str, Tensor], inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.func.functional_call(private, parameters, inputs, tie_weights=False)
        return outputs

    def forward(parameters: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
        stack = parameters[prefix + names[0]].shape[:depth]
        own = {name: parameters[prefix + name].flatten(0, depth - 1) for name in names}
        inputs = inputs.expand(*stack, *inputs.shape[depth:]).flatten(0, depth - 1)
        if len(inputs) == 1:
            outputs = single(
                {name: _channels_last(p.squeeze(0)) for name, p in own.items()}, inputs.squeeze(0)
            )[None]
        else:
            outputs = torch.func.vmap(single)(own, inputs)
        return torch.unflatten(outputs, 0, stack)

    return forward


def _channels_last(parameter: Tensor) -> Tensor:
    """Convolutions and pooling run a third faster in this memory order."""
    return parameter.clone(memory_format=torch.channels_last) if parameter.dim() == 4 else parameter
