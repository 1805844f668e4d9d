"""Strategies under Flower's own names, which take Flower's own arguments, by position too."""

import inspect
from collections.abc import Callable
from typing import Any

import flwr.serverapp.strategy as flower
import torch
from flwr.app import MetricRecord, RecordDict
from torch import Tensor

from hedgerow.defenses import Context, Inbox, bulyan, krum, trimmed_mean
from hedgerow.errors import HedgerowError
from hedgerow.records import to_record
from hedgerow.strategies.defended import Defended
from hedgerow.strategies.guarded import GuardOptions


def _by_name(like: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Bind arguments as Flower's class would, with its defaults, and keep our own beside them."""
    ours = {key: kwargs[key] for key in kwargs.keys() & GuardOptions.__annotations__.keys()}
    bound = inspect.signature(like).bind(
        *args, **{k: v for k, v in kwargs.items() if k not in ours}
    )
    bound.apply_defaults()
    return bound.arguments | ours


class Krum(Defended):
    """Flower's `Krum`, with screened replies and exact distances."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = _by_name(flower.Krum, args, kwargs)
        super().__init__(krum.Krum(assumed_count=given.pop("num_malicious_nodes")), **given)


class MultiKrum(Defended):
    """Flower's `MultiKrum`, except that the chosen updates count equally, whatever they claim."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = _by_name(flower.MultiKrum, args, kwargs)
        assumed, keep = given.pop("num_malicious_nodes"), given.pop("num_nodes_to_select")
        super().__init__(krum.MultiKrum(assumed_count=assumed, keep=keep), **given)


class Bulyan(Defended):
    """Flower's `Bulyan`, except that by default Krum scores afresh after each choice."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = _by_name(flower.Bulyan, args, kwargs)
        assumed, select = given.pop("num_malicious_nodes"), given.pop("selection_rule")
        rule = (
            _SelectingBulyan(assumed_count=assumed, selection=select)
            if select
            else bulyan.Bulyan(assumed_count=assumed)
        )
        super().__init__(rule, **given)


class FedMedian(Defended):
    """Flower's `FedMedian`, with screened replies."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("median", *args, **kwargs)


class FedTrimmedAvg(Defended):
    """Flower's `FedTrimmedAvg`, with screened replies."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = _by_name(flower.FedTrimmedAvg, args, kwargs)
        super().__init__(trimmed_mean.TrimmedMean(assumed_fraction=given.pop("beta")), **given)


class _SelectingBulyan(bulyan.Bulyan):
    selection: Callable[[list[RecordDict], int, int], list[RecordDict]]

    def select(self, inbox: Inbox, context: Context, assumed: int) -> Tensor:
        contents = []
        for update, examples in zip(inbox.updates, inbox.weights[0].tolist(), strict=True):
            model = (context.reference + update).cpu().numpy()
            arrays = {
                slot.name: model[span].reshape(slot.shape)
                for slot, span in context.layout.spans.items()
            }
            contents.append(
                RecordDict(
                    {
                        "arrays": to_record(arrays),
                        "metrics": MetricRecord({"num-examples": examples}),
                    }
                )
            )
        wanted = len(contents) - 2 * assumed
        chosen = set(map(id, self.selection(list(contents), assumed, wanted)))
        marks = torch.tensor(
            [[id(content) in chosen for content in contents]], device=inbox.heard.device
        )
        if marks.sum() != wanted:
            raise HedgerowError(
                f"selection_rule must return {wanted} of the records that it is given"
            )
        return marks
