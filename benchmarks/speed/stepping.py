"""A Hedgerow run that advances one round at a call, to take turns with other loops."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from torch import Tensor

from benchmarks.cells import Cell
from hedgerow import client_app
from hedgerow.experiments.launch import prepare
from hedgerow.experiments.origin import Origin
from hedgerow.server_app.central import CentralDriver
from hedgerow.server_app.grids.local import LocalGrid
from hedgerow.server_app.placement import find_hosts
from hedgerow.server_app.simulated import Simulated


class Stepping:
    """A round is all that `hedgerow run` does in one: messages, screen, scores and checkpoint."""

    def __init__(self, keys: Cell) -> None:
        self.config, self._folder = prepare(keys)
        hosts = find_hosts(LocalGrid(client_app.app), self.config)
        self._driver = CentralDriver(Simulated(hosts, self.config), self.config)
        self._folder.restore(Origin.of(self.config, self.config.task(), None))
        self._checkpoint = self._driver.begin()
        self.accuracy = 0.0

    def __call__(self) -> None:
        self._checkpoint, report = self._driver.advance(self._checkpoint)
        self._folder.record_round({"round": self._checkpoint.round, **report}, self._checkpoint)
        self.accuracy = report["accuracy"]

    @property
    def weights(self) -> Tensor:
        return self._driver.models(self._checkpoint)[0]


@contextmanager
def stepping(keys: Cell) -> Iterator[Stepping]:
    with TemporaryDirectory() as out:
        yield Stepping({**keys, "device": "cpu", "out": out})
