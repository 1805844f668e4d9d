"""A small Flower project of plain NumPy clients that know nothing of Hedgerow."""

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from hedgerow.defenses import Context, Inbox
from hedgerow.layout import Layout
from hedgerow.server_app.grids.local import LocalGrid

FIRST = 2  # the node id of partition 0


def record(arrays):
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def arrays_of(array_record):
    return {name: array.numpy() for name, array in array_record.items()}


def content(arrays, **metrics):
    return RecordDict(
        {"arrays": record(arrays), "metrics": MetricRecord({"num-examples": 10, **metrics})}
    )


class Regression:
    """Least squares by mini-batch descent. The true weights are all one."""

    def __init__(self, size=200, dtype=np.float32):
        self.initial = {"w": np.zeros(size, dtype)}
        self.generator = np.random.default_rng(0)

    def honest(self, model):
        weights = model["w"].astype(float)
        for _ in range(5):
            inputs = self.generator.normal(size=(64, len(weights)))
            weights -= 0.05 * inputs.T @ (inputs @ weights - inputs.sum(axis=1)) / 64
        return {**model, "w": weights.astype(model["w"].dtype)}

    def drifting(self, model):
        return {**model, "w": model["w"] - model["w"].dtype.type(0.1)}

    def noisy(self, model):
        noise = self.generator.normal(size=model["w"].shape)
        return {**model, "w": (model["w"] + noise).astype(model["w"].dtype)}

    def constant(self, model):
        return {**model, "w": np.full_like(model["w"], -0.3)}


class Federation(LocalGrid):
    """Each behaviour maps the model sent to a model, or to a whole RecordDict."""

    def __init__(self, behaviours, mods=()):
        self.behaviours = list(behaviours)
        self.received = []
        self.timeouts = []
        self.absent = set()
        app = ClientApp()

        @app.train(mods=list(mods))
        def train(message, context):
            self.received.append(message)
            behave = self.behaviours[context.node_config["partition-id"]]
            result = behave(arrays_of(message.content["arrays"]))
            reply = result if isinstance(result, RecordDict) else content(result, loss=1.0)
            return Message(reply, reply_to=message)

        @app.evaluate()
        def evaluate(message, context):
            return Message(
                RecordDict({"m": MetricRecord({"num-examples": 10, "loss": 1.0})}), reply_to=message
            )

        super().__init__(app, len(self.behaviours))

    def get_node_ids(self):
        return [node for node in super().get_node_ids() if node not in self.absent]

    def exchange(self, messages, timeout):
        self.timeouts.append(timeout)
        return super().exchange(messages, timeout)

    def train(self, strategy, initial, rounds, between=None, **options):
        """Run Flower's own loop. Return the last model and each round's verdicts."""
        history = []

        def watch(number, arrays):
            if number:
                history.append(getattr(strategy, "verdicts", None))
            if between:
                between(number)

        result = strategy.start(self, record(initial), rounds, evaluate_fn=watch, **options)
        return arrays_of(result.arrays), history


def judge(defense, updates, weights=None, ask=None, reference=None, **context):
    """Apply a defence at a server, without Flower."""
    updates = torch.as_tensor(updates)
    reference = torch.zeros_like(updates[0]) if reference is None else reference
    layout = Layout.of({"w": reference.cpu().numpy()})
    context = {"round": 1, "secret": b"test", **context}
    inbox = Inbox.at_server(updates, weights=weights)
    return defense(inbox, Context(reference=reference, layout=layout, ask=ask, **context))


def refused_by(outcome):
    return {
        place for mask in outcome.refused.values() for place in mask[0].nonzero().flatten().tolist()
    }
