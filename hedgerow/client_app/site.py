"""What a real site answers before a run, and in a central one."""

from importlib.metadata import version
from itertools import count
from typing import cast

from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp.typing import Mod

from hedgerow.attacks import ATTACKS
from hedgerow.client_app import blocks
from hedgerow.client_app.assignment import LOGGER, Assignment
from hedgerow.client_app.host import Host
from hedgerow.client_app.mod import attack_mod, tick
from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import CentralConfig
from hedgerow.records import from_record


def describe(assignment: Assignment) -> RecordDict:
    return _statement(assignment.describe_data())


def readiness(assignment: Assignment) -> RecordDict:
    """Load the data and build the model, and say what the site will work with."""
    config, task = assignment.config, assignment.config.task()
    if isinstance(config, CentralConfig):
        config.check()
        _lone_attacker(assignment)
    elif assignment.site.settings.listen is None:
        raise HedgerowError("it cannot gossip: its settings lack `listen`")
    versions = ", ".join(f"{name} {version(name)}" for name in ("hedgerow", "flwr", "torch"))
    examples = f"{len(task.train.labels)} + {len(task.test.labels)} examples"
    return _statement(f"{examples}, {task.device.type}, {versions}")


def train(assignment: Assignment, message: Message, context: Context) -> Message:
    config = cast(CentralConfig, assignment.config)
    mod = _lone_attacker(assignment)
    if mod is None:
        return _train(config, assignment.client, message, turn=tick(message, context)[1])
    honest, turns = config.model_copy(update={"attack": ATTACKS["none"]()}), count()
    place = {"partition-id": assignment.client, "num-partitions": config.clients}
    return mod(
        message,
        Context(context.run_id, context.node_id, dict(place), context.state, {}),
        lambda sent, _: _train(honest, assignment.client, sent, next(turns)),
    )


def evaluate(assignment: Assignment, message: Message) -> RecordDict:
    task = assignment.config.task()
    if not len(task.test.labels):
        raise HedgerowError("it holds out no examples")
    scores = task.score(from_record(message.content.array_records[blocks.ARRAYS]))
    metrics = MetricRecord({name: value for name, value in scores.items() if value is not None})
    metrics[blocks.EXAMPLES] = len(task.test.labels)
    return RecordDict({blocks.METRICS: metrics})


def _statement(text: str) -> RecordDict:
    return RecordDict({blocks.STATEMENT: ConfigRecord({blocks.STATEMENT: text})})


def _lone_attacker(assignment: Assignment) -> Mod | None:
    """A simulation hands some attacks honest updates or a memory. Here the mod stands in."""
    config, attack = assignment.config, assignment.config.attack
    if assignment.client in config.attackers() and (attack.omniscient or attack.remembers):
        return attack_mod(attack, partitions=config.attackers(), seed=config.seed)
    return None


def _train(config: CentralConfig, client: int, message: Message, turn: int) -> Message:
    content = RecordDict({**message.content, blocks.TURN: ConfigRecord({blocks.TURN: turn})})
    reply = Host(config).answer({client: content})[client]
    if blocks.ERROR in reply:
        LOGGER.error("Training failed: %s", reply[blocks.ERROR]["reason"])
        raise HedgerowError("its training failed: see its log")
    return Message(reply, reply_to=message)
