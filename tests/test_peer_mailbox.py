"""How long a site waits for its neighbours, on a clock that the test moves."""

import heapq
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from hedgerow.gossip.peers import mailbox as module

TIMEOUT = 60.0


class Post(nullcontext):
    """A mailbox whose waits deliver what is due, and take no real time."""

    def __init__(self, monkeypatch, neighbours, absent=()):
        super().__init__()
        self.now, self._due = 0.0, []
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(module, "threading", SimpleNamespace(Condition=lambda: self))
        self.mailbox = module.Mailbox(range(neighbours), absent, 0, TIMEOUT)

    def send(self, sender, number, delay=0.0):
        heapq.heappush(self._due, (self.now + delay, sender, number))

    def take(self, number):
        """Return the round of the model that each neighbour gave."""
        self.wait_for(lambda: False, 0)
        return {sender: int(model) for sender, model in self.mailbox.take(number).items()}

    def wait_for(self, condition, seconds):
        end = self.now + max(0, seconds)
        while not condition() and self._due and self._due[0][0] <= end:
            self.now, sender, number = heapq.heappop(self._due)
            self.mailbox.put(sender, number, b"%d" % number)
        self.now = self.now if condition() else end
        return bool(condition())

    def notify(self):
        pass


def test_neighbours_a_round_ahead_or_somewhat_slower_stay_in_step(monkeypatch):
    post = Post(monkeypatch, 3)
    post.send(0, 1)
    for number in range(1, 500):
        post.send(0, number + 1)
        post.send(1, number, 5.0)
        post.send(2, number, 10.0)
        assert post.take(number) == {0: number, 1: number, 2: number}


@pytest.mark.parametrize(("absent", "cost"), [((), TIMEOUT), ((2,), 0)])
def test_a_dead_neighbour_costs_one_timeout_at_most_and_rejoins(monkeypatch, absent, cost):
    post = Post(monkeypatch, 3, absent)
    for number in range(1, 101):
        post.send(0, number)
        post.send(1, number)
        assert post.take(number) == {0: number, 1: number}
    assert post.now == cost

    post.send(2, 100)
    for sender, delay in enumerate([0, 0, 1]):
        post.send(sender, 101, delay)
    assert post.take(101) == {0: 101, 1: 101, 2: 101}


@pytest.mark.parametrize("delay", [0.99 * TIMEOUT, 1.01 * TIMEOUT, 2.0])
def test_a_neighbour_that_stalls_on_purpose_cannot_cost_a_timeout_a_round(monkeypatch, delay):
    post = Post(monkeypatch, 3)
    for number in range(1, 201):
        post.send(0, number)
        post.send(1, number)
        post.send(2, number, delay)
        post.take(number)
        assert post.mailbox.round_seconds == 0
    assert post.now <= TIMEOUT + 200 * TIMEOUT / 100 + 1e-6


def test_most_neighbours_dying_at_once_cost_one_timeout(monkeypatch):
    post = Post(monkeypatch, 4)
    for number in range(1, 20):
        post.send(0, number)
        assert post.take(number) == {0: number}
    assert post.now == TIMEOUT


def test_a_site_that_is_cut_off_waits_and_then_gives_up(monkeypatch):
    post = Post(monkeypatch, 2)
    post.send(1, 40, 3 * TIMEOUT)
    assert post.take(1) == {1: 40}
    with pytest.raises(TimeoutError, match="for 300 seconds"):
        post.take(41)


def test_a_liar_cannot_make_a_site_skip_rounds(monkeypatch):
    post = Post(monkeypatch, 4)
    for sender, number in enumerate([1, 900, 900, 900]):
        post.send(sender, number)
    post.take(1)
    assert post.mailbox.common_round() == 1
    post.send(0, 70)
    post.take(2)
    assert post.mailbox.common_round() == 70

    post.send(3, 9000, 1.5 * TIMEOUT)  # while all the others are silent
    post.take(901)
    assert post.mailbox.common_round() == 0
