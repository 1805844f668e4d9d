"""What both ends of a connection between sites agree on."""

import struct
from dataclasses import dataclass, field

from hedgerow.settings import Settings

SERVICE, METHOD = "hedgerow.Gossip.v1", "Offer"
ATTEMPT_BYTES = 16
HEADER = struct.Struct(f"<{ATTEMPT_BYTES}sQ")
"""The attempt and the round. The model's numbers follow. No sender is named, so none is forged."""

NO_COMPRESSION = ("grpc.compression_enabled_algorithms_bitset", 1)
"""A small message must not unpack into a large one."""


class Neighbour(Settings):
    address: str
    peer_name: str
    """The name in its certificate, which no other key is given."""


@dataclass(frozen=True)
class Credentials:
    """In PEM."""

    authority: bytes
    certificate: bytes
    key: bytes = field(repr=False)


@dataclass(frozen=True)
class Terms:
    """What a site asks of a message."""

    attempt: bytes
    """Drawn afresh whenever a run starts or resumes."""
    rounds: range
    """Those that are still to be played."""
    model_bytes: int
