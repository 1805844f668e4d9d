"""Accuracy when each test input may be moved, within a budget, to where it does most harm."""

from collections.abc import Callable, Mapping

from pydantic import PositiveFloat, PositiveInt

from hedgerow.late import Tensor, nn, torch
from hedgerow.settings import Settings
from hedgerow.tasks.stack import rows_of
from hedgerow.tasks.task import Task, example_losses

# The mild reading spreads an L1 budget over all features, in proportion to their effect.
SHIFTS = ("l1", "l1_mild", "l2")
_TINY = 1e-30


class ShiftSettings(Settings):
    q: PositiveFloat
    steps: PositiveInt = 20

    def accuracies(
        self, task: Task, models: Tensor, statistics: Mapping[str, Tensor] = {}
    ) -> dict[str, float]:
        """Return the models' mean accuracy under each shift. Each is shifted against itself."""
        from hedgerow.tasks.layers import AgainstZero

        affine = task.classifier.habits.stacks and all(
            isinstance(layer, nn.Flatten | nn.Linear | AgainstZero)
            for layer in task.module.children()
        )
        forward, size = task.classifier.forward(), task.classifier.scoring_batch
        correct = dict.fromkeys(SHIFTS, 0)
        for place in range(len(models)):
            parameters = rows_of({**task.parameters(models), **statistics}, slice(place, place + 1))

            def logits(flat: Tensor, parameters: dict[str, Tensor] = parameters) -> Tensor:
                return forward(parameters, flat.view(1, -1, *task.test.inputs.shape[1:]))[0]

            inputs, labels = task.test.inputs.flatten(1), task.test.labels
            for shift in SHIFTS:
                if affine:
                    survivors = survive_exactly(logits, inputs, labels, shift, self.q)
                else:
                    batches = zip(inputs.split(size), labels.split(size), strict=True)
                    survivors = torch.cat(
                        [
                            survive_ascent(logits, x, y, shift, self.q, self.steps)
                            for x, y in batches
                        ]
                    )
                correct[shift] += int(survivors.sum())
        total = len(models) * len(task.test.labels)
        return {f"accuracy_{shift}": count / total for shift, count in correct.items()}


Logits = Callable[[Tensor], Tensor]


def survive_exactly(logits: Logits, inputs: Tensor, labels: Tensor, shift: str, q: float) -> Tensor:
    """For an affine model: whether each margin exceeds the most that the shift can take from it."""
    weights: Tensor = torch.autograd.functional.jacobian(lambda x: logits(x[None])[0], inputs[0])
    gaps = weights[:, None] - weights
    loss = q * (gaps * _steepest(gaps, shift)).sum(dim=-1)
    return (logits(inputs) + loss[labels]).argmax(dim=1) == labels


def survive_ascent(
    logits: Logits, inputs: Tensor, labels: Tensor, shift: str, q: float, steps: int
) -> Tensor:
    """Whether each input stays right at every step of projected gradient ascent on its loss."""
    offsets = torch.zeros_like(inputs)
    survives = torch.ones_like(labels, dtype=torch.bool)
    # The mild shift is a walk of length q. The others overshoot, and are projected back.
    stride = q / steps * (1 if shift == "l1_mild" else 2.5)
    for _ in range(steps + 1):
        scores = logits(inputs + offsets.requires_grad_())
        survives &= scores.argmax(dim=1) == labels
        (slope,) = torch.autograd.grad(example_losses(scores.double(), labels).sum(), offsets)
        offsets = _project(offsets.detach() + stride * _steepest(slope, shift), shift, q)
    return survives


def _steepest(slope: Tensor, shift: str) -> Tensor:
    """The step of unit budget that the shift takes up a slope."""
    if shift == "l1":
        top = slope.abs().argmax(dim=-1, keepdim=True)
        return torch.zeros_like(slope).scatter(-1, top, slope.gather(-1, top).sign())
    slope = slope / slope.abs().amax(dim=-1, keepdim=True).clamp(min=_TINY)
    return nn.functional.normalize(slope, p=2 if shift == "l2" else 1, dim=-1)


def _project(offsets: Tensor, shift: str, q: float) -> Tensor:
    if shift == "l2":
        return offsets.renorm(2, dim=0, maxnorm=q)
    # The nearest point of an L1 ball is a soft threshold (Duchi et al., 2008).
    sizes = offsets.abs().sort(descending=True).values
    ranks = torch.arange(1, sizes.shape[1] + 1, device=sizes.device)
    threshold = ((sizes.cumsum(dim=1) - q) / ranks).amax(dim=1, keepdim=True).clamp(min=0)
    return offsets.sign() * (offsets.abs() - threshold).clamp(min=0)
