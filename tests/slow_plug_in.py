"""A plug-in strategy on Flower's own deployment, with none of `hedgerow deploy`."""

from benchmarks.flower import flwr_run
from benchmarks.stock import start_stock_flower
from benchmarks.testbed import digit_shares, testbed

PROJECT = """
[project]
name = "plugged"
version = "1.0.0"

[tool.flwr.app]
publisher = "tests"
components = { serverapp = "plugged:server", clientapp = "plugged:client" }
"""
APP = """
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

server = ServerApp()
client = ClientApp()


@client.train()
def train(message, context):
    [weights] = message.content["arrays"].to_numpy_ndarrays()
    metrics = MetricRecord({"num-examples": 1})
    content = RecordDict({"arrays": ArrayRecord([weights + 1]), "metrics": metrics})
    return Message(content, reply_to=message)


@server.main()
def main(grid, context):
    from hedgerow.strategies import FedMedian

    class Telling(FedMedian):
        def configure_train(self, number, arrays, config, grid):
            print("through", type(grid).__name__)
            return super().configure_train(number, arrays, config, grid)

    strategy = Telling(fraction_evaluate=0.0)
    result = strategy.start(grid, ArrayRecord([np.zeros(1)]), num_rounds=2)
    print("reached", *result.arrays.to_numpy_ndarrays(), "with", len(strategy.verdicts.admitted))
"""


def test_a_strategy_pulls_each_reply_by_its_id_unasked(tmp_path):
    (app := tmp_path / "app").mkdir()
    (app / "pyproject.toml").write_text(PROJECT)
    (app / "plugged.py").write_text(APP)
    with testbed(tmp_path, digit_shares(2)) as bed:
        start_stock_flower(bed)
        log = bed.hosts["server"].call(*flwr_run({}, app=app)).stdout
    assert "through AttributedGrid" in log
    assert "reached [2.] with 2" in log
