"""Breaks into a run just after it has recorded a round."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest

from hedgerow.experiments.run_folder import RunFolder


def after_round(number, action):
    record = RunFolder.record_round

    def record_and_act(folder, line, checkpoint):
        record(folder, line, checkpoint)
        if line["round"] == number:
            action()

    return patch.object(RunFolder, "record_round", record_and_act)


@contextmanager
def interrupted_after(number):
    def interrupt():
        raise KeyboardInterrupt

    with after_round(number, interrupt), pytest.raises(KeyboardInterrupt):
        yield
