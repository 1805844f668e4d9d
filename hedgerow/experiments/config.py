"""The one typed config of a run."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, SerializeAsAny, model_validator

from hedgerow.attacks import Attack
from hedgerow.defenses import Defense
from hedgerow.errors import HedgerowError
from hedgerow.seeds import numpy_generator
from hedgerow.settings import Settings
from hedgerow.tasks.dro import DroSettings
from hedgerow.tasks.sgd import TrainSettings
from hedgerow.tasks.task import DataSettings, ModelSettings, Task, load_task

MAX_CLIENTS = 100_000
MAX_TIMEOUT = 43_200  # the lifetime of a Flower message


class Config(Settings):
    """With no key set, this is the demo: SpecShield on the digits, under attack."""

    mode: Literal["central"] = "central"
    seed: NonNegativeInt = 0
    rounds: PositiveInt = 30
    clients: int = Field(20, ge=1, le=MAX_CLIENTS)
    participation: float = Field(1.0, gt=0, le=1)
    timeout: float = Field(3600.0, gt=0, le=MAX_TIMEOUT)
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:(0|[1-9]\d?))?)$")
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    dro: DroSettings | None = None
    defense: SerializeAsAny[Defense]
    attack: SerializeAsAny[Attack]

    @model_validator(mode="after")
    def _is_possible(self) -> "Config":
        if self.attack.count(self.clients) >= self.clients:
            raise HedgerowError(
                f"attack.fraction = {self.attack.fraction} leaves no honest client "
                f"among {self.clients}"
            )
        self.defense.check(self.sample_size)
        return self

    @property
    def sample_size(self) -> int:
        """How many clients are asked in a round."""
        return max(1, round(self.clients * self.participation))

    def attackers(self) -> frozenset[int]:
        order = numpy_generator(self.seed, "attackers").permutation(self.clients)
        return frozenset(order[: self.attack.count(self.clients)].tolist())

    def task(self) -> Task:
        return load_task(self.data, self.model, self.clients, self.seed, self.device)

    def tables(self) -> dict[str, Any]:
        """Return every setting, nested as in a TOML file."""
        tables = self.model_dump(by_alias=True, exclude_none=True)
        tables["defense"] = {"name": self.defense.name, **tables["defense"]}
        tables["attack"] = {"name": self.attack.name, **tables["attack"]}
        return tables
