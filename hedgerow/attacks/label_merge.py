from __future__ import annotations

from hedgerow.attacks.label_flip import LabelFlip
from hedgerow.late import torch
from hedgerow.tasks.datasets import Dataset, Examples


class LabelMerge(LabelFlip):
    """Trains honestly, but calls a third of the classes by the name of their closest look-alike."""

    name = "label-merge"

    def poison(self, data: Dataset, generator: torch.Generator) -> Examples:
        inputs, labels = data.train.inputs.flatten(1), data.train.labels
        sums = inputs.new_zeros(data.classes, inputs.shape[1]).index_add_(0, labels, inputs)
        means = sums / labels.bincount(minlength=data.classes)[:, None]
        distances = torch.cdist(means, means).nan_to_num(torch.inf).fill_diagonal_(torch.inf)
        names = torch.arange(data.classes, device=labels.device)
        for _ in range(max(1, data.classes // 3)):
            pair = sorted(divmod(int(distances.argmin()), data.classes))
            names[pair[0]] = pair[1]
            distances[pair] = distances[:, pair] = torch.inf
        return Examples(data.train.inputs, names[labels])
