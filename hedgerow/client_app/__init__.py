"""The ClientApp: each SuperNode hosts a block of simulated clients."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from hedgerow.client_app import blocks

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    # Imported late: Flower also loads this module in processes that never train.
    from hedgerow.client_app.host import Host
    from hedgerow.experiments.keys import resolve

    host = Host(resolve(message.content.config_records[blocks.RUN]))
    return Message(blocks.pack(host.answer(blocks.unpack(message.content))), reply_to=message)
