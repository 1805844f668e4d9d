"""The ClientApp's handlers. Each SuperNode hosts a block of simulated clients."""

from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from hedgerow.client_app import blocks

app = ClientApp()

# The rest is imported late: Flower also loads this module in processes that never train.


@app.train()
def train(message: Message, context: Context) -> Message:
    from hedgerow.client_app.host import Host

    replies = Host(_config(message)).answer(blocks.unpack(message.content))
    return Message(blocks.pack(replies), reply_to=message)


@app.train("gossip")
def gossip(message: Message, context: Context) -> Message:
    from hedgerow.client_app.gossip import run_nodes

    return Message(run_nodes(_config(message), message.content), reply_to=message)


@app.train("forge")
def forge(message: Message, context: Context) -> Message:
    from hedgerow.client_app.gossip import run_attackers

    return Message(run_attackers(_config(message), message.content), reply_to=message)


def _config(message: Message) -> Any:
    from hedgerow.experiments.keys import resolve

    return resolve(message.content[blocks.RUN])
