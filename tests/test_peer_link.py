"""What a site's listener lets in, over real TLS on the loopback address."""

import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import grpc
import networkx as nx
import numpy as np
import pytest
import torch

from benchmarks.hosts import await_that
from hedgerow.deploy.certificates import Authority
from hedgerow.errors import HedgerowError
from hedgerow.gossip.mail import NOTHING, Mail
from hedgerow.gossip.peers import courier, listener
from hedgerow.gossip.peers.courier import dial
from hedgerow.gossip.peers.link import WRONG_SIZE, PeerLink, Seat
from hedgerow.gossip.peers.transport import HEADER, METHOD, SERVICE
from hedgerow.topologies.edges import Edges
from tests.peers import enrol

ATTEMPT, SIZE, PATIENCE = b"a" * 16, 1000, 20.0
PATH = f"/{SERVICE}/{METHOD}"
# Node 0 has the neighbours 1 and 2. Node 3 belongs to the federation, but is no neighbour of 0.
GRAPH = nx.Graph([(0, 1), (0, 2), (2, 3)])
EDGES = Edges.of(GRAPH, "uniform", np.ones(4))
Code = grpc.StatusCode


def message(number, value=1.0, size=SIZE, attempt=ATTEMPT):
    return HEADER.pack(attempt, number) + np.full(size, value, "<f4").tobytes()


def heard(mail):
    """The first number of each model that reached node 0."""
    rows = mail.rows[: EDGES.places[0]].tolist()
    return {n: mail.models[row, 0].item() for n, row in enumerate(rows) if row != NOTHING}


class Nodes:
    def __init__(self):
        self.authority = Authority.new()
        self.keys, self.known = zip(*(enrol(self.authority, f"s{n}") for n in GRAPH), strict=True)

    def open(self, node, absent=(), timeout=PATIENCE, keys=None, size=SIZE):
        neighbours = {n: self.known[n] for n in GRAPH[node]}
        seat = Seat(node, EDGES, neighbours, absent, ATTEMPT, range(5, 1001), timeout)
        address, keys = self.known[node].address, keys or self.keys[node]
        return PeerLink.open(seat, address, keys, torch.zeros(size))

    def offer(self, keys, *messages, to=0, **options):
        """Return the code with which each message is answered."""
        with closing(dial(self.known[to], keys, PATIENCE)) as channel:
            return offer(channel, *messages, **options)


def offer(channel, *messages, **options):
    send = channel.unary_unary(PATH).future
    return [send(message, timeout=PATIENCE, **options).code() for message in messages]


@pytest.fixture
def nodes():
    return Nodes()


@pytest.fixture
def link(nodes):
    with nodes.open(0, absent=(1, 2)) as link:
        yield link


def test_a_model_counts_for_whoever_holds_the_key(nodes, link):
    claims = [("sender", "1"), ("x509_subject_alternative_name", nodes.known[1].peer_name)]
    assert nodes.offer(nodes.keys[2], message(5, 7.0), metadata=claims) == [Code.OK]
    assert heard(link.gather(5)) == {2: 7.0}


def test_a_member_that_is_no_neighbour_and_a_revoked_key_are_refused(nodes, link):
    former_key, _ = enrol(nodes.authority, "s1")
    for keys in (nodes.keys[3], former_key):
        assert nodes.offer(keys, message(5)) == [Code.PERMISSION_DENIED]
    assert link.drain().turned_away == {"not a neighbour": 2}


def test_only_this_authoritys_certificates_get_a_connection(nodes, link, monkeypatch):
    # A stranger's authority can write any name, and a neighbour's certificate is no secret.
    with monkeypatch.context() as patch:
        patch.setattr("hedgerow.deploy.certificates.peer_name", lambda _: nodes.known[1].peer_name)
        outsider, _ = enrol(Authority.new(), "s1")
    for keys in (
        replace(outsider, authority=nodes.authority.certificate),
        replace(nodes.keys[1], key=nodes.keys[3].key),
        replace(nodes.keys[1], key=None, certificate=None),
    ):
        assert nodes.offer(keys, message(5)) != [Code.OK]
    with grpc.insecure_channel(nodes.known[0].address, [("grpc.enable_http_proxy", 0)]) as plain:
        assert offer(plain, message(5)) == [Code.UNAVAILABLE]
    assert link.drain().turned_away == {}
    assert nodes.offer(nodes.keys[1], message(5)) == [Code.OK]


def test_no_model_goes_to_another_key_at_a_neighbours_address(nodes):
    former_key, _ = enrol(nodes.authority, "s0")
    with nodes.open(0, absent=(1, 2), keys=former_key) as impostor:
        assert nodes.offer(nodes.keys[1], message(5)) == [Code.UNAVAILABLE]
        assert impostor.drain().turned_away == {}


def test_replays_are_refused(nodes, link):
    cases = [
        (message(4), Code.ALREADY_EXISTS),  # recorded before this leg
        (message(7, attempt=b"b" * 16), Code.FAILED_PRECONDITION),
        (message(1001), Code.OUT_OF_RANGE),
        (message(6, 2.0), Code.OK),
        (message(6, 3.0), Code.ALREADY_EXISTS),
        (message(5, 4.0), Code.ALREADY_EXISTS),
    ]
    messages, codes = zip(*cases, strict=True)
    assert nodes.offer(nodes.keys[1], *messages) == list(codes)
    assert heard(link.gather(6)) == {1: 2.0}
    assert link.drain().turned_away["from an old round"] == 3


def test_a_message_of_the_wrong_size_is_not_used(nodes, link):
    large, huge = message(5, size=SIZE + 1), message(5, size=1000 * SIZE)
    assert Code.OK not in nodes.offer(nodes.keys[1], large, huge, b"", b"short")
    assert Code.OK not in nodes.offer(nodes.keys[1], huge, compression=grpc.Compression.Gzip)
    nodes.offer(nodes.keys[1], message(5)[:-1])
    mail = link.gather(5)
    assert heard(mail) == {}
    assert mail.dropped[WRONG_SIZE][: EDGES.places[0]].tolist() == [False, True, False]


def test_a_flood_is_cut_off_and_costs_the_others_nothing(nodes, link, monkeypatch):
    monkeypatch.setattr(listener, "time", SimpleNamespace(monotonic=lambda: 0.0))
    monkeypatch.setattr(listener, "CALLS_A_SECOND", 0)
    codes = nodes.offer(nodes.keys[1], *map(message, range(5, 10 + listener.BURST)))
    assert codes == listener.BURST * [Code.OK] + 5 * [Code.RESOURCE_EXHAUSTED]
    assert nodes.offer(nodes.keys[2], message(5)) == [Code.OK]
    link.gather(5)
    assert nodes.offer(nodes.keys[1], message(100)) == [Code.OK]


def test_stalled_uploads_cannot_use_up_the_listeners_threads(nodes, link):
    over = threading.Event()
    channels = [dial(nodes.known[0], nodes.keys[1], PATIENCE) for _ in range(10)]
    ended = threading.Semaphore(0)
    calls = [channel.stream_unary(PATH).future(iter(over.wait, True)) for channel in channels]
    for call in calls:
        call.add_done_callback(lambda _: ended.release())
    try:
        assert all(ended.acquire(timeout=PATIENCE) for _ in calls[1:])
        assert nodes.offer(nodes.keys[2], message(5)) == [Code.OK]
    finally:
        for channel in channels:
            channel.close()
        over.set()


def test_a_last_model_reaches_a_neighbour_that_starts_late(nodes, monkeypatch):
    monkeypatch.setattr(courier, "_LAST_TRIES_SECONDS", PATIENCE)
    model = torch.rand(1, 2**21)  # beyond gRPC's usual limit
    sent = Mail(model, torch.zeros(len(EDGES.senders), dtype=torch.long))

    def leave():
        with nodes.open(1, size=2**21) as early:
            early.post(5, sent)
            posted.set()

    posted, thread = threading.Event(), threading.Thread(target=leave)
    thread.start()
    posted.wait()
    with nodes.open(0, absent=(1, 2), size=2**21) as late:
        assert torch.equal(late.gather(5).models, model)
    thread.join()


def test_a_site_that_is_behind_skips_to_its_neighbours_round(nodes, link):
    rounds = link.rounds(5, 100)
    assert next(rounds) == 5
    nodes.offer(nodes.keys[1], message(60))
    nodes.offer(nodes.keys[2], message(50))
    assert [next(rounds), next(rounds)] == [50, 51]
    nodes.offer(nodes.keys[1], message(500))
    nodes.offer(nodes.keys[2], message(500))
    assert list(rounds) == [100]


def test_a_site_that_reaches_nobody_says_why(nodes):
    sent = Mail(torch.zeros(1, SIZE), torch.zeros(len(EDGES.senders), dtype=torch.long))
    expected = pytest.raises(HedgerowError, match=r"no neighbour was heard.*node 0: .*refused")
    with nodes.open(1) as alone:
        alone._mailbox._timeout = 0.01  # the courier keeps its patience
        alone.post(5, sent)
        await_that(lambda: "refused" in str(alone._couriers[0].failure), "a refusal", PATIENCE)
        with expected:
            alone.gather(5)


def test_a_port_in_use_is_an_error(nodes, link):
    with pytest.raises(HedgerowError, match="cannot listen"), nodes.open(0):
        pass
