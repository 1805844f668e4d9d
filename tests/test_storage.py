"""Durable files, and the state saved in them."""

import os
import resource
import stat
from collections import defaultdict
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch

from hedgerow.errors import HedgerowError
from hedgerow.storage import state
from hedgerow.storage.files import draft_of, replace_file
from hedgerow.storage.state import load_state, save_state


def test_state_comes_back_with_its_types(tmp_path):
    saved = {
        "plain": {2**64 - 1: (None, True, float("nan"), "é\ud800"), (1, "a"): [b"", b"\xff", {3}]},
        "numpy": [np.arange(6, dtype=np.float16).reshape(2, 3).T, np.array(7), np.float64(0.1)],
        "tensor": torch.arange(3, dtype=torch.bfloat16),
    }
    save_state(tmp_path / "state", saved)
    assert repr(load_state(tmp_path / "state")) == repr(saved)


@pytest.mark.parametrize("value", [Path(), defaultdict(list), np.array(["a"]), {np.int64(1): 0}])
def test_what_could_not_be_loaded_is_not_saved(tmp_path, value):
    save_state(tmp_path / "state", {"value": 1})
    with pytest.raises(TypeError, match="cannot be saved"):
        save_state(tmp_path / "state", {"value": value})
    assert load_state(tmp_path / "state") == {"value": 1}


def test_a_flipped_bit_in_any_byte_is_found_and_so_is_a_cut(tmp_path):
    file = tmp_path / "state"
    save_state(file, {"model": torch.ones(4)})
    whole = file.read_bytes()
    flipped = [
        whole[:at] + bytes([byte ^ 1 << at % 8]) + whole[at + 1 :] for at, byte in enumerate(whole)
    ]
    for damaged in [*flipped, whole + b"\0", *(whole[:end] for end in (0, 100, -32, -1))]:
        file.write_bytes(damaged)
        with pytest.raises(HedgerowError, match="is damaged"):
            load_state(file)


def test_a_later_format_is_named(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state, "FORMAT", 3)
        save_state(tmp_path / "state", {})
    with pytest.raises(HedgerowError, match="has format 3"):
        load_state(tmp_path / "state")


def test_state_is_private_even_after_a_draft_that_was_not(tmp_path):
    file = tmp_path / "state"
    draft_of(file).touch()
    draft_of(file).chmod(0o666)
    save_state(file, {})
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_content_reaches_the_disk_before_its_name_and_the_name_before_returning(
    tmp_path, monkeypatch
):
    file, synced = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), file.exists())))
    replace_file(file, b"ab", b"c")
    [(content, named_early), (folder, named)] = synced
    assert (content.st_ino, content.st_size, named_early) == (file.stat().st_ino, 3, False)
    assert (folder.st_ino, named) == (tmp_path.stat().st_ino, True)


def test_a_row_is_saved_without_the_matrix_that_it_lies_in(tmp_path):
    matrix = torch.ones(1000, 1000)
    save_state(tmp_path / "state", {"tensor": matrix[1], "array": matrix.numpy()[2]})
    assert (tmp_path / "state").stat().st_size < 20_000


def test_a_disk_that_fills_within_an_archive_is_named_and_keeps_the_old_one(tmp_path):
    save_state(tmp_path / "state", {"value": 1})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, limits[1]))
    try:
        with pytest.raises(HedgerowError, match=r"cannot write .*: File too large"):
            save_state(tmp_path / "state", {"value": torch.ones(10**6)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load_state(tmp_path / "state") == {"value": 1}


def test_ctrl_c_within_an_archive_stays_ctrl_c(tmp_path, monkeypatch):
    save_state(tmp_path / "state", {"value": 1})
    write, calls = state._Sealer.write, count()

    def interrupted(sealer, data):
        if next(calls) == 3:
            raise KeyboardInterrupt
        write(sealer, data)

    monkeypatch.setattr(state._Sealer, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save_state(tmp_path / "state", {"value": torch.ones(9)})
    assert load_state(tmp_path / "state") == {"value": 1}
