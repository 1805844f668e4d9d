"""What the server and a site tell each other. A leg is the rounds that one Flower message spans."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from hedgerow.gossip.peers.transport import ATTEMPT_BYTES, Neighbour
from hedgerow.settings import Settings

KIND, GRAPH, LEG, ANSWER = "train.peers", "graph", "leg", "answer"
"""The message's type, its records, and the record of its reply."""
MAX_REPORTS = 1000
MAX_ANSWER_BYTES = 2**26
_MAX_REASONS = 32


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it is not printable")
    return text


Token = Annotated[str, Field(pattern=rf"^[0-9a-f]{{{2 * ATTEMPT_BYTES}}}$")]
Text = Annotated[str, Field(max_length=300), AfterValidator(_printable)]
Rate = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0, le=10**12)]
Reasons = Annotated[dict[Text, Count], Field(max_length=_MAX_REASONS)]


class Leg(Settings):
    """The server's order to one site."""

    run: Token
    """Names the site's folder for this run, and outlives a resume."""
    attempt: Token
    done: NonNegativeInt
    """The last round that the server has recorded."""
    stops: list[PositiveInt]
    """The rounds after which to save and report."""
    seconds: float
    """After so long, the leg ends at the next stop."""
    has_reported: bool
    neighbours: dict[int, Neighbour]
    absent: list[int]


def site_folder(run: str) -> str:
    return f"gossip-{run}"


class Report(Settings):
    """A site's word on the rounds since its last stop."""

    played: PositiveInt
    seconds: float = Field(ge=0, le=10**9)
    """How long they took, leaving out the wait for stragglers."""
    accuracy: Rate | None
    """On its own held-out data."""
    shifted: Annotated[dict[Text, Rate], Field(max_length=_MAX_REASONS)]
    refused: dict[int, Reasons]
    """For each neighbour, how many of its models were left out for each reason."""
    turned_away: Reasons
    """Messages that did not get past the listener."""

    @model_validator(mode="after")
    def _one_verdict_a_round(self) -> Self:
        if any(sum(reasons.values()) > self.played for reasons in self.refused.values()):
            raise ValueError("it refuses more models than it was sent")
        return self


class Answer(Settings):
    """A site's report for each stop that it reached, and never a model."""

    reports: Annotated[dict[int, Report], Field(max_length=MAX_REPORTS)]
