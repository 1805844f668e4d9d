"""FedAvg as a plain torch loop over clients, on the same data and model as a Hedgerow run."""

import copy
import json
import sys
import time
from pathlib import Path

import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from hedgerow.experiments.keys import resolve


def main(keys: dict[str, object]) -> None:
    config = resolve(keys)
    task, settings = config.task(), config.train
    module = copy.deepcopy(task.module)
    parameters = list(module.parameters())
    model, lines = parameters_to_vector(parameters).detach(), []
    for _ in range(config.rounds):
        began, total = time.perf_counter(), torch.zeros_like(model)
        for shard in map(torch.from_numpy, task.shards):
            vector_to_parameters(model.clone(), parameters)
            for _ in range(settings.epochs):
                for rows in shard[torch.randperm(len(shard))].split(settings.batch_size):
                    logits = module(task.train.inputs[rows])
                    loss = torch.nn.functional.cross_entropy(logits, task.train.labels[rows])
                    for parameter, gradient in zip(
                        parameters, torch.autograd.grad(loss, parameters), strict=True
                    ):
                        parameter.data.sub_(gradient, alpha=settings.lr)
            total += len(shard) * parameters_to_vector(parameters).detach()
        model = total / len(task.train.labels)
        accuracy = float(task.evaluate(model[None])[0])
        lines.append(json.dumps({"seconds": time.perf_counter() - began, "accuracy": accuracy}))
    Path(str(keys["out"]), "rounds.jsonl").write_text("\n".join(lines))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
