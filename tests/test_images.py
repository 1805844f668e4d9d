"""Image folders, CIFAR-10 and Tiny-ImageNet, in the layouts that they come in."""

import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torchvision
from PIL import Image

from hedgerow.errors import HedgerowError
from hedgerow.tasks.data import DataSettings, encode_file, load_dataset, load_shared
from hedgerow.tasks.sources import cifar, pictures

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 3, 32, 32), dtype=np.uint8)
LABELS = [number // 2 for number in range(20)]


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.transpose(1, 2, 0) if pixels.ndim == 3 else pixels).save(path, **options)
    return path


def class_folders(root, names=("cat", "train"), each=5):
    for number, name in enumerate(np.repeat(names, each)):
        save(root / name / f"{number:02}.png", PIXELS[number])
    return root


def load(name, path, **keys):
    return load_dataset(DataSettings(name=name, path=str(path), **keys))


def restored(dataset, inputs):
    black, white = dataset.black_and_white
    return ((inputs - black) / (white - black) * 255).round().byte().numpy()


def test_class_folders_read_as_torchvision_reads_them(tmp_path, caplog):
    class_folders(tmp_path / "pets/train")
    class_folders(tmp_path / "pets/val", each=2)
    for litter in (
        "train/.DS_Store",
        "train/cat/Thumbs.db",
        "README.md",
        "train/cat/a.heic",
        "logo.png",
    ):
        (tmp_path / "pets" / litter).write_text("x")
    theirs = torchvision.datasets.ImageFolder(tmp_path / "pets/train", np.asarray)
    archive = shutil.make_archive(tmp_path / "pets", "zip", tmp_path, "pets")
    for path in (tmp_path / "pets", archive):
        ours = load("images", path)
        assert list(ours.schema.classes) == theirs.classes
        assert (ours.train.labels.tolist(), len(ours.test.labels)) == (theirs.targets, 4)
        expected = np.stack([image for image, _ in theirs]).transpose(0, 3, 1, 2)
        assert (restored(ours, ours.train.inputs) == expected).all()
        assert (ours.train.inputs.mean(), ours.train.inputs.std()) == pytest.approx(
            (0, 1), abs=0.02
        )
    assert "not being images: 1" in caplog.text
    names, inputs = encode_file(ours.schema, tmp_path / "pets/val")
    assert (names[0], torch.equal(inputs, ours.test.inputs)) == ("cat/00.png", True)


def test_images_of_any_size_depth_and_turn_become_alike(tmp_path):
    dataset = load("images", class_folders(tmp_path / "pets"), image_size=8)
    assert (len(dataset.train.labels), dataset.schema.shape) == (8, (3, 8, 8))
    half = np.repeat([[0] * 50 + [200] * 50], 60, axis=0).astype(np.uint8)
    camera = Image.Exif()
    camera[0x112] = 6
    save(tmp_path / "new/0.png", half)
    save(tmp_path / "new/1.png", half.astype(np.uint16) * 257)
    save(tmp_path / "new/2.JPG", np.rot90(half), exif=camera, quality=95)
    save(tmp_path / "new/3.png", np.stack([0 * half] * 3 + [255 - half]))
    seen = restored(dataset, encode_file(dataset.schema, tmp_path / "new")[1]).astype(int)
    assert seen[0, :, :, [0, -1]].reshape(2, -1).mean(axis=1).tolist() == [0, 200]
    assert abs(seen - seen[0]).max() <= 3


def test_dim_images_of_sixteen_bits_keep_every_level(tmp_path):
    for number, levels in enumerate(PIXELS[:, 0].astype(np.uint16)):
        save(tmp_path / str(number % 2) / f"{number}.png", levels)
    inputs = load("images", tmp_path).train.inputs
    assert len(inputs.unique()) == 256
    assert inputs.std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("layout", ["{client}/{split}", "{split}/{client}"])
def test_clients_come_from_folders(tmp_path, layout):
    for client, each in (("north", 3), ("east", 2)):
        for split in ("train", "test"):
            class_folders(tmp_path / layout.format(client=client, split=split), each=each)
    data = DataSettings(name="images", path=str(tmp_path), client_folders=True)
    dataset, shards = load_shared(data, 2, 0)
    assert (list(map(len, shards)), len(dataset.test.labels)) == ([4, 6], 10)
    assert dataset.schema.classes == ("cat", "train")


@pytest.mark.parametrize("names", [("seg_train", "seg_test"), ("Training Set", "test_images")])
def test_split_folders_are_not_classes(tmp_path, names):
    for name, each in zip(names, (5, 2), strict=True):
        class_folders(tmp_path / name, ("bullet_train", "eye_test", "cat"), each)
    dataset = load("images", tmp_path)
    assert (len(dataset.train.labels), len(dataset.test.labels)) == (15, 6)
    assert load("images", tmp_path / names[0]).schema.classes == ("bullet_train", "cat", "eye_test")


def test_a_test_folder_among_the_classes_is_not_trained_on(tmp_path):
    class_folders(class_folders(tmp_path) / "test", each=2)
    with pytest.raises(HedgerowError, match=r"'test' would be trained on.*data\.test-path"):
        load("images", tmp_path)
    dataset = load("images", tmp_path, test_path=str(tmp_path / "test"))
    assert (len(dataset.train.labels), len(dataset.test.labels), dataset.classes) == (10, 4, 2)


def test_clients_become_classes_only_on_request(tmp_path):
    for client in ("east", "north"):
        class_folders(tmp_path / client)
    with pytest.raises(
        HedgerowError, match=r"'east', 'north' would be the classes.*client-folders"
    ):
        load("images", tmp_path)
    assert load("images", tmp_path, classes="east, north").classes == 2


@pytest.mark.parametrize(
    ("name", "cut", "message"),
    [
        ("cat/bad.png", 0, "bad.png: it holds 0 bytes"),
        ("cat/bad.png", 4, "bad.png: it is not PNG"),
        ("cat/bad.png", 200, "bad.png: .*truncated"),
        ("loose.png", None, "loose.png is in no class's folder"),
    ],
)
def test_a_bad_image_is_named(tmp_path, name, cut, message):
    class_folders(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / "cat/00.png").read_bytes()[:cut])
    with pytest.raises(HedgerowError, match=message):
        load("images", tmp_path)


def test_sizes_past_the_limits_are_refused(tmp_path, monkeypatch):
    class_folders(tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 2**26}))
    with pytest.raises(HedgerowError, match=r"8 examples of shape \(3, 1024, 1024\) would take"):
        load("images", tmp_path, image_size=1024)
    monkeypatch.setattr(pictures, "MAX_PIXELS", 1000)
    with pytest.raises(HedgerowError, match=r"\.png: the limit is 1,000 pixels"):
        load("images", tmp_path)
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    with pytest.raises(HedgerowError, match="a link lead back up"):
        load("images", tmp_path / "cat")


def pickled(root, protocol=4, order="C"):
    rows = np.asarray(PIXELS.reshape(20, -1), order=order)
    batch = {b"batch_label": b"one", b"labels": LABELS, b"data": rows, b"filenames": [b"a.png"]}
    for name in ("data_batch_1", "test_batch"):
        (root / name).write_bytes(pickle.dumps(batch, protocol))


def python_2(root):
    """The authors' files hold byte strings under opcodes that Python 3 never writes."""
    pickled(root, protocol=3)
    for file in root.iterdir():
        size = PIXELS.size.to_bytes(4, "little")
        data = file.read_bytes().replace(b"C\x06labels", b"U\x06labels")
        file.write_bytes(data.replace(b"B" + size, b"T" + size))


def binary(root):
    records = np.column_stack([np.uint8(LABELS), PIXELS.reshape(20, -1)])
    for name in ("data_batch_1.bin", "test_batch.bin"):
        (root / name).write_bytes(records.tobytes())


def parquet(root, named=True):
    def png(pixels):
        Image.fromarray(pixels.transpose(1, 2, 0)).save(stream := io.BytesIO(), "PNG")
        return {"bytes": stream.getvalue(), "path": None}

    features = {"label": {"_type": "ClassLabel", "names": cifar.CLASSES}}
    note = {"huggingface": json.dumps({"info": {"features": features}})} if named else None
    rows = pa.table({"img": list(map(png, PIXELS)), "label": LABELS}, metadata=note)
    pq.write_table(rows[:7], root / "train-00000-of-00002.parquet")
    pq.write_table(rows[7:], root / "train-00001-of-00002.parquet")
    pq.write_table(rows, root / "test-00000-of-00001.parquet")


def folders(root):
    for split in ("train", "test"):
        class_folders(root / split, cifar.CLASSES, each=2)


def assert_cifar(dataset):
    assert dataset.schema.classes == cifar.CLASSES
    for examples in (dataset.train, dataset.test):
        assert examples.labels.tolist() == LABELS
        assert (restored(dataset, examples.inputs) == PIXELS).all()


@pytest.mark.parametrize(
    "write",
    [
        pickled,
        lambda root: pickled(root, protocol=2, order="F"),
        lambda root: pickled(root, protocol=5, order="F"),
        python_2,
        binary,
        parquet,
        lambda root: parquet(root, named=False),
        folders,
    ],
)
def test_cifar_in_every_layout(tmp_path, write):
    (tmp_path / "inner").mkdir()
    write(tmp_path / "inner")
    assert_cifar(load("cifar10", tmp_path))


def test_cifar_is_downloaded_and_read_from_its_archive(tmp_path, monkeypatch):
    (tmp_path / "cifar-10-batches-py").mkdir()
    python_2(tmp_path / "cifar-10-batches-py")

    def fetch(url, root, md5):
        assert (url, md5) == (torchvision.datasets.CIFAR10.url, "c58f30108f718f92721af3b95e74349a")
        shutil.make_archive(root / "cifar-10-python", "gztar", tmp_path, "cifar-10-batches-py")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(torchvision.datasets.utils, "download_url", fetch)
    assert_cifar(load_dataset(DataSettings(name="cifar10")))
    assert_cifar(load("cifar10", tmp_path / "hedgerow"))


def test_a_cifar_batch_is_never_unpickled(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    pickled(tmp_path)
    (tmp_path / "test_batch").write_bytes(pickle.dumps({b"labels": [1], b"data": Touch()}))
    with pytest.raises(HedgerowError, match=r"test_batch in .* is not a CIFAR-10 batch"):
        load("cifar10", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_tiny_imagenet_zipped_or_not(tmp_path):
    root = tmp_path / "unpacked/tiny-imagenet-200"
    shades = {"n02": 200, "n01": 40}
    for number, (name, shade) in enumerate(shades.items()):
        grey = np.full((64, 64), shade, np.uint8)
        for place in (
            f"train/{name}/images/0",
            f"val/images/val_{number}",
            f"test/images/{number}",
        ):
            save(root / f"{place}.JPEG", grey)
        (root / f"train/{name}/{name}_boxes.txt").write_text("0.JPEG\t0\t0\t9\t9\n")
    (root / "val/val_annotations.txt").write_text("val_0.JPEG\tn02\t0\nval_1.JPEG\tn01\t0\n")
    archive = shutil.make_archive(tmp_path / "zipped/tiny", "zip", root.parent)
    for path in (root, root.parent, archive, tmp_path / "zipped"):
        dataset = load("tiny-imagenet", path)
        assert dataset.schema.shape == (3, 64, 64)
        for examples in (dataset.train, dataset.test):
            expected = [shades[dataset.schema.classes[label]] for label in examples.labels]
            assert restored(dataset, examples.inputs).mean(axis=(1, 2, 3)).tolist() == expected
            assert len(expected) == 2
    with pytest.raises(HedgerowError, match="holds no copy of tiny-imagenet"):
        load("tiny-imagenet", root / "test")
