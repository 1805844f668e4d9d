from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from hedgerow.cores import on_each_core

CPU = torch.device("cpu")


@pytest.fixture
def _two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("_two_cores")
def test_workers_take_one_core_each_and_leave_other_threads_alone():
    def nested(piece):
        return torch.get_num_threads(), list(on_each_core(abs, [-piece, piece], CPU))

    assert list(on_each_core(nested, range(5), CPU)) == [(1, [n, n]) for n in range(5)]
    with ThreadPoolExecutor(1) as other:
        assert (torch.get_num_threads(), other.submit(torch.get_num_threads).result()) == (2, 2)


def test_a_run_is_the_same_on_one_core_and_on_two(run, request):
    keys = {"model.name": "cnn", "defense.name": "median", "rounds": 1, "train.epochs": 1}
    alone = run(keys)
    request.getfixturevalue("_two_cores")
    assert run(keys).rounds[0]["loss"] == pytest.approx(alone.rounds[0]["loss"], rel=1e-5)
