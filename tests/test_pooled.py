"""Convolutions that take in their pooling, against torch's own layers."""

import pytest
import torch
from torch import nn
from torch.func import functional_call

from hedgerow.tasks.models import MODELS
from hedgerow.tasks.stack import rows_of, stacked, thin_layers

SHAPE = (2, 13, 18)


def chain(*layers):
    return nn.Sequential(*layers, nn.Flatten())


THIN = {
    "cnn": lambda: MODELS["cnn"](SHAPE, 10),
    "relu first": lambda: chain(nn.Conv2d(2, 5, 3), nn.ReLU(), nn.MaxPool2d(2)),
    "oblong": lambda: chain(nn.Conv2d(2, 3, (2, 5), padding=(1, 3)), nn.MaxPool2d((2, 2))),
    "pointwise": lambda: chain(nn.Conv2d(2, 3, 1), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.Tanh()),
}
OTHERS = {
    "strided": lambda: chain(nn.Conv2d(2, 3, 3, stride=2), nn.MaxPool2d(2)),
    "mirrored": lambda: chain(nn.Conv2d(2, 3, 3, 1, 1, padding_mode="reflect"), nn.MaxPool2d(2)),
    "overlapping": lambda: chain(nn.Conv2d(2, 3, 3), nn.MaxPool2d(2, stride=1)),
    "rounded up": lambda: chain(nn.Conv2d(2, 3, 3), nn.MaxPool2d(2, ceil_mode=True)),
    "not monotonic": lambda: chain(nn.Conv2d(2, 3, 3), nn.GELU(), nn.MaxPool2d(2)),
    "second unpooled": lambda: chain(nn.Conv2d(2, 3, 3), nn.MaxPool2d(2), nn.Conv2d(3, 2, 3)),
}


def models_of(module, *stack):
    return {
        name: (torch.randn(*stack, *p.shape, dtype=torch.float64) / 4).requires_grad_()
        for name, p in module.named_parameters()
    }


def assert_same_with_gradients(ours, theirs, leaves):
    torch.testing.assert_close(ours, theirs)
    slope = torch.randn_like(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, slope) for y in (ours, theirs)))


@pytest.mark.parametrize("name", THIN | OTHERS)
def test_a_stack_has_the_outputs_and_gradients_of_its_layers(name):
    torch.manual_seed(0)
    module = (THIN | OTHERS)[name]()
    assert bool(thin_layers(module)) == (name in THIN)
    models = models_of(module, 3)
    inputs = torch.randn(3, 4, *SHAPE, dtype=torch.float64, requires_grad=True)
    theirs = torch.stack([functional_call(module, rows_of(models, m), inputs[m]) for m in range(3)])
    assert_same_with_gradients(stacked(module)(models, inputs), theirs, [inputs, *models.values()])


def test_models_can_share_their_inputs():
    module = THIN["cnn"]()
    models, inputs = models_of(module, 2, 3), torch.randn(2, 1, 4, *SHAPE, dtype=torch.float64)
    outputs = stacked(module, depth=2)(models, inputs)
    for row, place in torch.ones(2, 3).nonzero().tolist():
        expected = functional_call(module, rows_of(models, (row, place)), inputs[row, 0])
        torch.testing.assert_close(outputs[row, place], expected)


def test_the_first_of_equal_pixels_takes_the_gradient():
    module = chain(nn.Conv2d(2, 3, 3), nn.MaxPool2d(2))
    # Whole numbers sum exactly, so that many windows hold a tie.
    models = {n: (4 * p).round().detach().requires_grad_() for n, p in models_of(module, 1).items()}
    inputs = torch.randint(2, (1, 4, *SHAPE)).double().requires_grad_()
    theirs = functional_call(module, rows_of(models, 0), inputs[0])[None]
    assert_same_with_gradients(stacked(module)(models, inputs), theirs, [inputs, *models.values()])


def test_a_model_trains_after_predicting_in_inference_mode():
    module = chain(nn.Conv2d(2, 3, (7, 6)), nn.MaxPool2d(2))  # a kernel that no other test has
    models, inputs = models_of(module, 1), torch.randn(1, 4, *SHAPE, dtype=torch.float64)
    with torch.inference_mode():
        stacked(module)(models, inputs)
    theirs = functional_call(module, rows_of(models, 0), inputs[0])[None]
    assert_same_with_gradients(stacked(module)(models, inputs), theirs, [*models.values()])
