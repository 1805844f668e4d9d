"""Ways for a reply to be wrong, each with a word of the reason that it must be given."""

import io

import numpy as np
from flwr.app import Array, MetricRecord, RecordDict

from tests.federation import content, record


def raw(data, stype="numpy.ndarray"):
    def behave(model):
        reply = content(model)
        reply["arrays"]["w"] = Array("float32", model["w"].shape, stype, data(model["w"]))
        return reply

    return behave


def header(**fields):
    def data(array):
        stream = io.BytesIO()
        described = {"descr": "<f4", "fortran_order": False, "shape": array.shape, **fields}
        np.lib.format.write_array_header_1_0(stream, described)
        return stream.getvalue() + array.tobytes()

    return raw(data)


def claims(examples):
    return lambda model: content(model, **{"num-examples": examples})


def crash(model):
    raise RuntimeError("\x1b[2J[bold]out of\nmemory")


BAD_REPLIES = {
    "nan": (lambda m: {**m, "w": m["w"] * np.nan}, "not finite"),
    "inf": (lambda m: {**m, "w": m["w"] + np.inf}, "not finite"),
    "too wide to narrow": (lambda m: {**m, "w": m["w"].astype(float) + 1e300}, "not finite"),
    "shorter": (lambda m: {**m, "w": m["w"][1:]}, "shape"),
    "broadcastable": (lambda m: {**m, "w": m["w"][:1]}, "shape"),
    "extra dimension": (lambda m: {**m, "w": m["w"][None]}, "shape"),
    "renamed": (lambda m: {"v": m["w"]}, "'w' is missing"),
    "extra array": (lambda m: {**m, "x": m["w"]}, "'x' is not in the model"),
    "integers": (lambda m: {**m, "w": m["w"].astype(int)}, "type int64"),
    "booleans": (lambda m: {**m, "w": m["w"] > 0}, "type bool"),
    "complex": (lambda m: {**m, "w": m["w"] + 1j}, "real numbers"),
    "text": (lambda m: {**m, "w": m["w"].astype(str)}, "real numbers"),
    "pickle": (header(descr="|O"), "real numbers"),
    "huge header": (header(shape=(10**13,)), "length"),
    "cut short": (raw(lambda w: Array(w).data[:-3]), "length"),
    "no bytes": (raw(lambda w: b""), "damaged"),
    "rubbish bytes": (raw(lambda w: b"\x93NUMPY\x01\x00\x04\x00((((" + bytes(99)), "damaged"),
    "other serialisation": (raw(lambda w: Array(w).data, "pickle"), "not serialised"),
    "no records": (lambda m: RecordDict(), "0 array records"),
    "two models": (lambda m: RecordDict({"a": record(m), "b": record(m)}), "2 array records"),
    "no metrics": (lambda m: RecordDict({"arrays": record(m)}), "num-examples"),
    "no count": (lambda m: RecordDict({"arrays": record(m), "m": MetricRecord()}), "num-examples"),
    "zero count": (claims(0), "num-examples"),
    "negative count": (claims(-5), "num-examples"),
    "nan count": (claims(float("nan")), "num-examples"),
    "absurd count": (claims(10**400), "num-examples"),
    "list count": (claims([1, 2]), "num-examples"),
    "crash": (crash, "out of"),
}
