"""The ClientApp's handlers. A SuperNode is one real site, or hosts a block of simulated clients."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from hedgerow.client_app import blocks
from hedgerow.deploy.site import Site
from hedgerow.errors import HedgerowError

if TYPE_CHECKING:
    from hedgerow.client_app.assignment import Assignment

app = ClientApp()

# The rest is imported late: Flower also loads this module in processes that never train.


@app.train()
def train(message: Message, context: Context) -> Message:
    from hedgerow.client_app import site
    from hedgerow.client_app.host import Host

    if Site.of(context.node_config):
        return site.train(_assignment(message, context), message, context)
    replies = Host(_simulated(message, context)).answer(blocks.unpack(message.content))
    return Message(blocks.pack(replies), reply_to=message)


@app.train("gossip")
def gossip(message: Message, context: Context) -> Message:
    from hedgerow.client_app.gossip import run_nodes

    return Message(run_nodes(_simulated(message, context), message.content), reply_to=message)


@app.train("forge")
def forge(message: Message, context: Context) -> Message:
    from hedgerow.client_app.gossip import run_attackers

    return Message(run_attackers(_simulated(message, context), message.content), reply_to=message)


@app.query("gpus")
def gpus(message: Message, context: Context) -> Message:
    from hedgerow.client_app.gpu import sight

    return Message(sight(message.content), reply_to=message)


@app.train("peers")
def peers(message: Message, context: Context) -> Message:
    from hedgerow.client_app.peers import play_site
    from hedgerow.experiments.config import GossipConfig

    own = _assignment(message, context)
    assert isinstance(own.config, GossipConfig)
    return Message(play_site(own.config, message.content, own.site, own.client), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    from hedgerow.client_app import site

    return Message(site.evaluate(_assignment(message, context), message), reply_to=message)


@app.query("describe")
def describe(message: Message, context: Context) -> Message:
    from hedgerow.client_app import site

    return Message(site.describe(_assignment(message, context)), reply_to=message)


@app.query("ready")
def ready(message: Message, context: Context) -> Message:
    from hedgerow.client_app import site

    return Message(site.readiness(_assignment(message, context)), reply_to=message)


@app.query("ping")
def ping(message: Message, context: Context) -> Message:
    return Message(RecordDict(), reply_to=message)


def _simulated(message: Message, context: Context) -> Any:
    """The config just as the server sent it, with its paths, which no real site may obey."""
    if Site.of(context.node_config):
        raise HedgerowError("a real site hosts no simulated clients")
    return _resolved(json.dumps(dict(message.content[blocks.RUN])))


@lru_cache(maxsize=1)
def _resolved(keys: str) -> Any:
    """Every message of a run bears the same keys."""
    from hedgerow.experiments.keys import resolve

    return resolve(json.loads(keys))


def _assignment(message: Message, context: Context) -> "Assignment":
    from hedgerow.client_app.assignment import Assignment

    if (site := Site.of(context.node_config)) is None:
        raise HedgerowError("this node is not a site")
    return Assignment.of(site, message)
