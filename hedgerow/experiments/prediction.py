"""Loads a run's saved model, with its preprocessing and class names, for prediction."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch
from torch import Tensor, nn

from hedgerow.errors import HedgerowError, quote
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.layout import Arrays
from hedgerow.settings import Device, Settings, absolute, validated
from hedgerow.tasks.classifier import ModelSettings, build_classifier
from hedgerow.tasks.data import encode_file, load_dataset
from hedgerow.tasks.devices import find_device
from hedgerow.tasks.model_file import About, read_model
from hedgerow.tasks.models import MODELS
from hedgerow.tasks.replica import Replica
from hedgerow.tasks.schema import Schema
from hedgerow.tasks.sources.base import SourceSettings

_NODES = "nodes"
_FIRST_DATA_SETS = ("digits", "mnist", "fashion-mnist", "spambase")
_BATCH = 128
_LISTED_NODES = 20


class _Placement(Settings):
    device: Device


@dataclass(frozen=True)
class Predictor:
    schema: Schema
    device: torch.device
    _replica: Replica

    @property
    def module(self) -> nn.Module:
        return self._replica.module

    @property
    def classes(self) -> list[str]:
        return list(self.schema.classes)

    def predict(self, source: str | Path | pd.DataFrame, **reading: object) -> pd.DataFrame:
        """Give each row of a table, or each image, its class and every class's probability.

        `reading` settles what a table leaves open: `sheet`, `decimal` and `day_first`.
        """
        if isinstance(source, pd.DataFrame):
            # Parquet has no column of mixed types, such as numbers with "?" for gaps.
            mixed = [name for name, kind in source.dtypes.items() if kind == "object"]
            source = source.astype(dict.fromkeys(mixed, "string"))
            with TemporaryDirectory() as folder:  # one reader, so one meaning for every cell
                source.to_parquet(file := Path(folder, "DataFrame.parquet"), index=False)
                return self.predict(file, **reading)
        settings = validated(SourceSettings, reading, "a table", "data.")
        names, inputs = encode_file(self.schema, absolute(source), settings)
        chances = self.probabilities(inputs)
        if lost := (~chances.isfinite().all(dim=1)).nonzero().flatten().tolist():
            raise HedgerowError(f"the model's output for {names[lost[0]]} is not finite")
        table = pd.DataFrame(chances.numpy(), columns=[f"p({name})" for name in self.classes])
        table.insert(0, "prediction", [self.classes[n] for n in chances.argmax(dim=1).tolist()])
        table.insert(0, "input", names)
        return table

    @torch.no_grad()
    def probabilities(self, inputs: Tensor) -> Tensor:
        """For inputs that are already preprocessed."""
        if (shape := tuple(inputs.shape[1:])) != tuple(self.schema.shape):
            raise HedgerowError(f"an input has shape {shape}, not {tuple(self.schema.shape)}")
        logits = [self._replica.evaluate(batch.to(self.device)) for batch in inputs.split(_BATCH)]
        return torch.cat(logits).double().softmax(dim=1).cpu()


def load_model(
    path: str | Path,
    *,
    node: int | None = None,
    trust_code: bool = False,
    model_path: str | Path | None = None,
    device: str = "auto",
) -> Predictor:
    """Load a run's folder, or its `model.safetensors` alone.

    `node` chooses among a gossip run's models. A `package.module:function` is imported only with
    `trust_code`: from `model_path`, or else from where the run found it.
    """
    path = absolute(path)
    run = SavedRun(path if path.is_dir() else path.parent)
    file = run.model_file if path.is_dir() else path
    if not file.is_file():
        raise HedgerowError(f"there is no saved model at {file}")
    arrays, about = read_model(file)
    about = about or _described_by_config(run)
    settings = _settings(about.name, run, model_path)
    if about.name not in MODELS and not trust_code:
        raise HedgerowError(
            f"this model is built by {quote(about.name)}, from "
            f"{quote(settings.path) if settings.path else 'an installed package'}, and loading it "
            "runs that code. If you trust it, add --trust-code (in Python, trust_code=True)"
        )
    target = find_device(validated(_Placement, {"device": device}, "a model").device)
    schema = about.schema
    classifier = build_classifier(settings, tuple(schema.shape), len(schema.classes), about.seed)
    built = classifier.whole(classifier.initial)
    if _NODES in arrays.keys() - built.keys():
        arrays = _of_node(arrays, node, built)
    elif node is not None:
        raise HedgerowError(f"{file} holds one model, so there is no node to choose")
    _check_shapes(arrays, built, file)
    replica = classifier.to(target).replica()
    replica.module.eval().load_state_dict(
        {name: torch.tensor(array) for name, array in arrays.items()}, strict=False
    )
    return Predictor(schema, target, replica)


def _described_by_config(run: SavedRun) -> About:
    keys = run.keys() if run.exists() else {}
    if keys.get("data.name") not in _FIRST_DATA_SETS:
        raise HedgerowError(
            f"the model in {run.path} does not describe its inputs, and no config.toml of release "
            "0.1.0 lies beside it"
        )
    config = resolve(keys)
    return About(config.model.name, config.seed, load_dataset(config.data).schema)


def _settings(name: str, run: SavedRun, model_path: str | Path | None) -> ModelSettings:
    folder = model_path or (run.keys().get("model.path") if run.exists() else None)
    keys = {"name": name, "path": str(folder)} if folder else {"name": name}
    return validated(ModelSettings, keys, "a model", "model.")


def _of_node(arrays: Arrays, node: int | None, built: Arrays) -> Arrays:
    nodes = arrays[_NODES].reshape(-1).tolist()
    if node not in nodes:
        listed = ", ".join(map(str, nodes[:_LISTED_NODES])) + ", ..." * (len(nodes) > _LISTED_NODES)
        raise HedgerowError(
            f"a gossip run has a model for each honest node: choose --node from {listed}"
        )
    # What is frozen is the same at every node, and is saved once.
    stacks = {
        n for n in built.keys() & arrays.keys() if arrays[n].shape == (len(nodes), *built[n].shape)
    }
    row = nodes.index(node)
    return {
        n: array[row, ...] if n in stacks else array for n, array in arrays.items() if n != _NODES
    }


def _check_shapes(saved: Arrays, built: Arrays, file: Path) -> None:
    for name in sorted(saved.keys() | built.keys()):
        was, now = (a[name].shape if name in a else "missing" for a in (saved, built))
        if was != now:
            raise HedgerowError(
                f"{quote(name)} is {was} in {file}, but {now} in the model as it is built now"
            )
