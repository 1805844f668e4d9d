"""Data files, partitions and local training."""

import copy
import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

from hedgerow.errors import HedgerowError
from hedgerow.tasks import partitions
from hedgerow.tasks.data import DataSettings, load_dataset
from hedgerow.tasks.sgd import Sgd, TrainSettings
from hedgerow.tasks.task import ModelSettings, load_task
from hedgerow.tasks.training import Job, draw_batches, train

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 28, 28), dtype=np.uint8)
LABELS = np.arange(20, dtype=np.uint8) % 10
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def load(name, path=None):
    return load_dataset(DataSettings(name=name, path=path and str(path)))


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def write_mnist(folder, rename=str, pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "t10k"):
        (folder / rename(f"{split}-images-idx3-ubyte")).write_bytes(pack(idx(IMAGES)))
        (folder / rename(f"{split}-labels-idx1-ubyte")).write_bytes(pack(idx(LABELS)))


@pytest.mark.parametrize("inside", ["", "raw", "MNIST/raw"])
@pytest.mark.parametrize(
    ("rename", "pack"),
    [
        (str, bytes),
        ("{}.gz".format, gzip.compress),
        (lambda n: n.replace("-idx", ".idx").upper(), bytes),
    ],
)
def test_idx_folders_read_as_torchvision_reads_them(tmp_path, inside, rename, pack):
    write_mnist(tmp_path / "theirs/MNIST/raw")
    theirs = torchvision.datasets.MNIST(tmp_path / "theirs")
    write_mnist(tmp_path / "ours" / inside, rename, pack)
    ours = load("mnist", tmp_path / "ours").train
    assert torch.equal(ours.labels, theirs.targets)
    assert torch.allclose(ours.inputs[:, 0], (theirs.data / 255 - 0.1307) / 0.3081, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("train-images-idx3-ubyte", None, "neither train-images"),
        ("train-images-idx3-ubyte", b"", "cannot read"),
        ("train-images-idx3-ubyte", idx(IMAGES)[:-1], "length"),
        ("train-images-idx3-ubyte", idx(IMAGES) + b"x", "length"),
        ("train-images-idx3-ubyte", b"<html>Not Found</html>", "not a 3-dimensional"),
        ("train-images-idx3-ubyte", struct.pack(">4I", 0x803, *[2**31] * 3), "claims"),
        ("train-images-idx3-ubyte.gz", gzip.compress(idx(IMAGES))[:-9], "cannot read"),
        ("train-labels-idx1-ubyte", idx(LABELS[1:]), "19 labels"),
        ("train-labels-idx1-ubyte", idx(LABELS + 5), "class 14"),
        ("t10k-images-idx3-ubyte", idx(IMAGES[:, 1:]), "differ in size"),
    ],
    ids=range(10),
)
def test_a_damaged_file_is_named(tmp_path, name, data, message):
    write_mnist(tmp_path)
    (tmp_path / name.removesuffix(".gz")).unlink()
    if data is not None:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(HedgerowError, match=message):
        load("mnist", tmp_path)


def test_without_a_path_torchvision_downloads_into_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def offline(self):
        raise RuntimeError("Error downloading:\nno route")

    monkeypatch.setattr(torchvision.datasets.MNIST, "download", offline)
    with pytest.raises(HedgerowError, match=r"set data\.path .*no route"):
        load("fashion-mnist")
    monkeypatch.setattr(
        torchvision.datasets.MNIST, "download", lambda self: write_mnist(Path(self.raw_folder))
    )
    assert len(load("fashion-mnist").test.labels) == 20


def counts(split, *options, clients=10):
    labels = np.arange(20_000) % 10
    owners = split(labels, clients, np.random.default_rng(0), *options)
    return np.array([np.bincount(labels[owners == c], minlength=10) for c in range(clients)])


def test_partitions():
    assert set(counts(partitions.iid).sum(1)) == {2000}
    held = counts(partitions.by_class, 4)
    assert set((held > 0).sum(1)) == {4}
    assert set(held.flat) == {0, 500}
    for beta in (0.3, 5.0):
        shares = counts(partitions.dirichlet, beta, clients=100) / 2000
        assert shares.sum(0) == pytest.approx(1)
        assert shares.var() == pytest.approx(0.01 * 0.99 / (100 * beta + 1), rel=0.25)


def test_impossible_partitions():
    with pytest.raises(HedgerowError, match="without data"):
        counts(partitions.dirichlet, 1e-4, clients=100)
    with pytest.raises(HedgerowError, match="use 4 to 10"):
        counts(partitions.by_class, 2, clients=3)


def test_the_papers_schedule_runs_from_the_first_rate_to_the_last():
    settings = TrainSettings(lr=0.01, final_lr=0.001)
    assert [settings.rate(r, 3) for r in (1, 2, 3)] == pytest.approx([0.01, 10**-2.5, 0.001])
    assert TrainSettings(lr=0.3).rate(7, 9) == 0.3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", ["linear", "mlp", "cnn"])
def test_stacked_training_equals_a_plain_torch_loop(model, device):
    task = load_task(DataSettings(), ModelSettings(name=model), 6, 0, device)
    start = torch.from_numpy(task.layout.flatten(task.initial))
    settings, generator = (
        TrainSettings(weight_decay=0.1),
        np.random.default_rng(0),
    )
    jobs = [Job(start, draw_batches(shard, 2, 50, generator)) for shard in task.shards]
    trained = train(task, jobs, lambda: Sgd(task, settings), 0.05)

    for job, shard, row in zip(jobs, task.shards, trained, strict=True):
        assert sorted(job.batches[job.batches >= 0]) == sorted([*shard, *shard])
        module = copy.deepcopy(task.module)
        optimizer = torch.optim.SGD(module.parameters(), 0.05, weight_decay=0.1)
        for batch in job.batches:
            rows = batch[batch >= 0]
            optimizer.zero_grad()
            logits = module(task.train.inputs[rows])
            torch.nn.functional.cross_entropy(logits, task.train.labels[rows]).backward()
            optimizer.step()
        expected = torch.nn.utils.parameters_to_vector(module.parameters())
        assert torch.allclose(row, expected, atol=1e-5 if device == "cpu" else 1e-3)
