"""A host's part in a gossip run: its honest nodes' rounds, or the attackers' models."""

from typing import cast

from flwr.app import RecordDict

from hedgerow.client_app import blocks
from hedgerow.experiments.config import GossipConfig
from hedgerow.gossip import wire
from hedgerow.gossip.adversary import Adversary
from hedgerow.gossip.links import Link, RelayLink, WholeGraphLink, play
from hedgerow.gossip.nodes import Nodes
from hedgerow.records import to_record


def run_nodes(config: GossipConfig, content: RecordDict) -> RecordDict:
    protocol, records = config.protocol(), content.array_records
    block, first, last = (
        cast(int, content[blocks.TURN][key]) for key in ("block", "first", "last")
    )
    network, nodes = protocol.network, Nodes(protocol, config.blocks()[block])
    if records[blocks.PROGRESS]:
        nodes.progress = wire.read_progress(records[blocks.PROGRESS], nodes)

    inbound = network.into(nodes.nodes)
    link: Link
    if config.hosts == 1:
        link = WholeGraphLink(Adversary(config.attack, network, protocol.task, config.seed, nodes))
    elif blocks.MAIL in records:
        mail = wire.read_mail(records[blocks.MAIL], network, inbound, protocol.task)
        link = RelayLink({first: mail})
    else:
        link = RelayLink({})
    play(nodes, link, range(first, last + 1))

    refusals = {reason: counts.cpu().numpy()[inbound] for reason, counts in nodes.refusals.items()}
    reply = RecordDict(
        {
            blocks.PROGRESS: wire.write_progress(nodes),
            blocks.REFUSALS: to_record(refusals),
        }
    )
    if config.hosts > 1:
        reply[blocks.MAIL] = wire.write_mail(nodes.outgoing(), network)
    return reply


def run_attackers(config: GossipConfig, content: RecordDict) -> RecordDict:
    network, task = config.protocol().network, config.task()
    seen = wire.read_mail(
        content.array_records[blocks.MAIL], network, network.into(network.honest), task
    )
    adversary = Adversary(config.attack, network, task, config.seed)
    forged = adversary.forge(cast(int, content[blocks.TURN]["first"]), seen)
    return RecordDict({blocks.MAIL: wire.write_mail(forged, network)})
