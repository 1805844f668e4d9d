"""A convolution of few channels and the 2 x 2 max-pooling after it, as one matrix product.

torch vectorises both over channels, of which LeNet has too few. Here the examples lie last in
memory and are vectorised instead. One patch, a pixel wider than the kernel, covers all four places
of a pooling window, so the product has four rows for each output channel.
"""

from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

_MOST_INPUTS, _MOST_OUTPUTS = 12, 32  # channels, beyond which torch's own kernels are faster


def can_pool(layer: nn.Conv2d, after: nn.Module) -> bool:
    """Whether `convolve_and_pool` does what these two layers do, and faster."""
    return (
        isinstance(after, nn.MaxPool2d)
        and layer.in_channels <= _MOST_INPUTS
        and layer.out_channels <= _MOST_OUTPUTS
        and layer.bias is not None
        and not isinstance(layer.padding, str)
        and (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
        and layer.padding_mode == "zeros"
        and all(size in (2, (2, 2)) for size in (after.kernel_size, after.stride))
        and (after.padding, after.dilation, after.ceil_mode) == (0, 1, False)
    )


def convolve_and_pool(layer: nn.Conv2d, weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    """Apply a stack of such layers to ... x examples x channels x height x width inputs."""
    stack, (height, width) = weight.shape[:-4], layer.kernel_size
    # Models that share their inputs are multiplied as one taller matrix.
    images = inputs.reshape(-1, *inputs.shape[-4:]).movedim(1, -1)
    if any(layer.padding):
        above, beside = map(int, layer.padding)
        images = pad(images, (0, 0, beside, beside, above, above))
    patches = _Patches.apply(images.contiguous(), (height + 1, width + 1))
    corners = weight.flatten(-2) @ _shifts(height, width, weight.dtype, weight.device)
    kernels = corners.unflatten(-1, (4, -1)).transpose(-3, -2)
    columns = patches.flatten(4).flatten(1, 3)
    windows = kernels.reshape(len(columns), -1, columns.shape[1]) @ columns
    largest = _Largest.apply(windows.view(bias.numel(), 4, -1)) + bias.reshape(-1, 1)
    outputs: Tensor = largest.view(*stack, -1, *patches.shape[4:]).movedim(-1, -4)
    return outputs


@cache
@torch.inference_mode(False)  # or a first prediction would leave one that training cannot use
def _shifts(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The matrix that lays a flat kernel in each corner of a patch."""
    taps = torch.eye(height * width, dtype=dtype, device=device).view(-1, height, width)
    corners = [pad(taps, (x, 1 - x, y, 1 - y)) for y, x in product((0, 1), repeat=2)]
    return torch.stack(corners, dim=1).flatten(1)


def _patches_of(images: Tensor, size: tuple[int, int]) -> Tensor:
    """View as groups x channels x a patch's rows x its columns x rows x columns x examples."""
    return images.unfold(2, size[0], 2).unfold(3, size[1], 2).permute(0, 1, 5, 6, 2, 3, 4)


class _Patches(torch.autograd.Function):
    """The gradient of `unfold` is not vectorised."""

    @staticmethod
    def forward(context: Any, images: Tensor, size: tuple[int, int]) -> Tensor:
        context.shape, context.size = images.shape, size
        return _patches_of(images, size).contiguous()

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None]:
        total = slope.new_zeros(context.shape)
        patches = _patches_of(total, context.size)
        # Patches overlap, but the same 2 x 2 pixels of each do not.
        for band, part in zip(patches.split(2, 2), slope.split(2, 2), strict=True):
            for pixels, share in zip(band.split(2, 3), part.split(2, 3), strict=True):
                pixels.add_(share)
        return total, None


class _Largest(torch.autograd.Function):
    """The maximum over the second dimension. As in torch's pooling, the first of equals wins."""

    @staticmethod
    def forward(context: Any, windows: Tensor) -> Tensor:
        largest = windows.amax(dim=1)
        context.save_for_backward(windows, largest)
        return largest

    @staticmethod
    def backward(context: Any, slope: Tensor) -> Tensor:
        windows, largest = context.saved_tensors
        slopes = torch.eq(windows, largest[:, None], out=torch.empty_like(windows))
        *earlier, last = slopes.unbind(1)
        for place in earlier:
            slope = slope - place.mul_(slope)
        last.copy_(slope)
        return slopes
