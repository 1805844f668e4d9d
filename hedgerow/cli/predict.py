"""`hedgerow predict`."""


def predict() -> None:
    raise NotImplementedError
