"""`hedgerow report`."""


def report() -> None:
    raise NotImplementedError
