"""`model.safetensors`: a model's arrays, and all else that it takes to predict with them."""

import json
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy

from hedgerow.errors import HedgerowError
from hedgerow.layout import Arrays
from hedgerow.tasks.classifier import Classifier
from hedgerow.tasks.schema import Schema

_KEY = "hedgerow"  # one key, since safetensors writes several in any order


@dataclass(frozen=True)
class About:
    name: str
    seed: int
    """It sets the buffers that a `state_dict` leaves out."""
    schema: Schema


def model_bytes(classifier: Classifier, schema: Schema, model: Arrays) -> bytes:
    """`model` is one model, or a stack of them with the `nodes` whose they are."""
    about = {"name": classifier.name, "seed": classifier.seed, "schema": schema.to_json()}
    # safetensors takes an array's bytes as they lie, whatever its strides.
    arrays = {name: array.copy() for name, array in classifier.whole(model).items()}
    return safetensors.numpy.save(arrays, {_KEY: json.dumps(about)})


def read_model(file: Path) -> tuple[Arrays, About | None]:
    """The first release saved no description."""
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            text = (opened.metadata() or {}).get(_KEY)
        arrays = safetensors.numpy.load_file(file)
        if text is None:
            return arrays, None
        about = json.loads(text)
        schema = Schema.from_json(about["schema"])
        return arrays, About(str(about["name"]), int(about["seed"]), schema)
    except Exception as error:  # a damaged file fails in many ways
        raise HedgerowError(f"cannot read the model in {file}: {error}") from error
