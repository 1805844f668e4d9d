"""Runs many models of one plain architecture at once."""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable, Mapping

from hedgerow.late import Tensor, nn, no_grad, torch

Forward = Callable[[Mapping[str, Tensor], Tensor], Tensor]

_NARROW = 128


def rows_of(stacks: Mapping[str, Tensor], rows: int | slice | tuple[int, ...]) -> dict[str, Tensor]:
    return {name: stack[rows] for name, stack in stacks.items()}


@no_grad()
def can_stack(module: nn.Module, inputs: Tensor) -> bool:
    """Whether the module is a plain chain, with nothing shared, frozen, hooked or remembered."""
    from hedgerow.tasks.layers import AgainstZero

    plain_layers = {nn.Linear, nn.Conv2d, nn.Flatten, nn.MaxPool2d, nn.AvgPool2d, AgainstZero}
    plain_layers.update(_elementwise())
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


def _elementwise() -> tuple[type[nn.Module], ...]:
    return nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid


def _is_hooked(layer: nn.Module) -> bool:
    return any(hooks for name, hooks in vars(layer).items() if name.endswith("_hooks"))


def stacked(module: nn.Module, depth: int = 1) -> Forward:
    """Return a plain chain's forward pass as a function of named parameters and inputs.

    Parameters and inputs have `depth` more leading dimensions than usual, and the inputs' may be
    of size one, to be shared. The function is for one thread only.
    """
    thin = thin_layers(module)
    layers = thin or dict(module.named_children())
    stages = [_stage(f"{name}.", layer, depth, bool(thin)) for name, layer in layers.items()]

    def chain(parameters: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
        for stage in stages:
            inputs = stage(parameters, inputs)
        return inputs

    return chain


def thin_layers(module: nn.Module) -> dict[str, nn.Module] | None:
    """If each convolution can take in the pooling after it, return the layers that remain."""
    from hedgerow.tasks.pooled import can_pool

    ahead, remaining = list(module.named_children()), {}
    while ahead:
        name, layer = ahead.pop(0)
        remaining[name] = layer
        if isinstance(layer, nn.Conv2d):
            # A ReLU gives the same after the pooling as before it.
            place = int(len(ahead) > 1 and isinstance(ahead[0][1], nn.ReLU))
            if not (ahead and can_pool(layer, ahead.pop(place)[1])):
                return None
    return remaining


def narrow_opening(module: nn.Module) -> tuple[str, Forward] | None:
    """If a plain chain first flattens and narrows its inputs: that layer, and the rest."""
    layers = list(module.named_children())
    if len(layers) < 2 or not isinstance(layers[0][1], nn.Flatten):
        return None
    name, layer = layers[1]
    if not isinstance(layer, nn.Linear) or layer.bias is None:
        return None
    rest = stacked(nn.Sequential(OrderedDict(layers[2:])))
    return (name, rest) if layer.out_features <= min(layer.in_features, _NARROW) else None


def _stage(prefix: str, layer: nn.Module, depth: int, thin: bool) -> Forward:
    from hedgerow.tasks.layers import AgainstZero
    from hedgerow.tasks.pooled import convolve_and_pool

    weight, bias = f"{prefix}weight", f"{prefix}bias"
    if thin and isinstance(layer, nn.Conv2d):
        return lambda p, inputs: convolve_and_pool(layer, p[weight], p[bias], inputs)
    if isinstance(layer, nn.Linear) and layer.bias is not None:
        return lambda p, inputs: _affine(p[weight], p[bias], inputs)
    # These three leave the examples last in memory, where the stages above put them.
    if isinstance(layer, AgainstZero):
        return lambda _, logit: nn.functional.pad(logit.mT, (0, 0, 1, 0)).mT
    if isinstance(layer, _elementwise()):
        return lambda _, inputs: layer.forward(inputs)
    if isinstance(layer, nn.Flatten) and (layer.start_dim, layer.end_dim) == (1, -1):
        return lambda _, inputs: inputs.flatten(depth + 1)
    if next(layer.parameters(), None) is None:
        return lambda _, x: layer(x.flatten(0, depth)).unflatten(0, x.shape[: depth + 1])
    return _mapped(layer, depth, prefix)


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
