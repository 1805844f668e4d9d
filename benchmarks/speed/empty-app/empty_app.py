"""The least that `flwr run` can cost: no torch, no data, and one empty message a round."""

import json
import time
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    return Message(RecordDict(), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    while not (nodes := list(grid.get_node_ids())):
        time.sleep(0.01)
    with Path(context.run_config["out"], "rounds.jsonl").open("w") as log:
        for _ in range(context.run_config["rounds"]):
            began = time.perf_counter()
            grid.send_and_receive([Message(RecordDict(), nodes[0], "train")])
            print(json.dumps({"seconds": time.perf_counter() - began}), file=log)
