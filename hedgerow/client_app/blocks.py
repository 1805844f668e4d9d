"""The messages that carry a block of simulated clients to their host, and their replies back."""

from collections import defaultdict
from collections.abc import Mapping
from typing import cast

from flwr.app import ArrayRecord, RecordDict

RUN = "run"
"""In a block: the run's resolved config."""
TURN = "turn"
"""In a client's request: how many it has had in this round. In gossip: the rounds to play."""
LEAK = "leak"
"""In an omniscient attacker's request: the honest updates, and the number of attackers."""
MEMORY = "memory"
"""In an attacker's request: what the attackers remember."""
ERRAND = "errand"
"""From one attacker to another, unseen by the server: a request to train, poisoned or not."""
PLAN = "plan"
"""In an attacker's request: the update that the colluders have agreed on for it."""
ERROR = "error"
"""In a client's reply: why it has no result."""

PROGRESS, MAIL, REFUSALS = "progress", "mail", "refusals"
"""In gossip: a block's memory, models on their way to neighbours, and counts for each edge."""

TERMS, VERSION, SCHEMA = "terms", "version", "schema"
"""To a real site: the server's version of Hedgerow, and the inputs and classes agreed on."""
STATEMENT = "statement"
"""From a real site, before a run: what it says of itself."""

ARRAYS, CONFIG, METRICS, EXAMPLES = "arrays", "config", "metrics", "num-examples"


def pack(contents: Mapping[int, RecordDict]) -> RecordDict:
    """A record that clients share goes in once, under a name such as "0,1,2/arrays"."""
    sharers: dict[tuple[str, int], list[int]] = defaultdict(list)
    for client, content in contents.items():
        for key, record in content.items():
            sharers[key, id(record)].append(client)
    return RecordDict(
        {
            f"{','.join(map(str, clients))}/{key}": contents[clients[0]][key]
            for (key, _), clients in sharers.items()
        }
    )


def unpack(block: RecordDict) -> dict[int, RecordDict]:
    contents: dict[int, RecordDict] = defaultdict(RecordDict)
    for name, record in block.items():
        clients, _, key = name.partition("/")
        for client in clients.split(","):
            if client.isdecimal() and len(client) < 20:
                contents[int(client)][key] = record
    return dict(contents)


def arrays_in(content: RecordDict, key: str) -> ArrayRecord:
    """Flower's `array_records` would tie the content in a cycle, which keeps its bytes alive."""
    return cast(ArrayRecord, content[key])
