"""How a host's nodes reach their neighbours, and the loop that they run over any link."""

from collections.abc import Iterable
from typing import Protocol

from hedgerow.gossip.adversary import Adversary
from hedgerow.gossip.mail import Mail
from hedgerow.gossip.nodes import Nodes


class Link(Protocol):
    def receive(self, number: int, sent: Mail) -> Mail | None:
        """Offer this round's models, and return those from other hosts.

        None means that they will come with a later message, and the host must stop for now.
        """


class WholeGraphLink:
    """For a host of every node: the attackers are all that is left to hear from."""

    def __init__(self, adversary: Adversary) -> None:
        self._adversary = adversary

    def receive(self, number: int, sent: Mail) -> Mail:
        return self._adversary.forge(number, sent)


class RelayLink:
    """For a host whose neighbours' models the ServerApp relays, one round to a message."""

    def __init__(self, relayed: dict[int, Mail]) -> None:
        self._relayed = relayed

    def receive(self, number: int, sent: Mail) -> Mail | None:
        return self._relayed.get(number)


def play(nodes: Nodes, link: Link, rounds: Iterable[int]) -> None:
    """Run DSGD rounds (Algorithm 2) for as long as the link delivers."""
    for number in rounds:
        if nodes.progress.stepped < number:
            nodes.step(number)
        incoming = link.receive(number, nodes.outgoing())
        if incoming is None:
            return
        nodes.mix(number, incoming)
