"""The `peers.*` settings."""

from pydantic import Field

from hedgerow.settings import Settings


class PeerSettings(Settings):
    timeout: float = Field(60.0, gt=0, le=3600)
    """How long a site waits for a neighbour."""
    leg: float = Field(60.0, gt=0)
    """The seconds that one Flower message should last. The server hears nothing until it ends."""
