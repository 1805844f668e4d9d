"""Sites describe their data, and a server with none finds the schema that they share."""

import json
import subprocess
import sys

import pytest
import torch

from hedgerow.errors import HedgerowError
from hedgerow.tasks.agreement import agree
from hedgerow.tasks.data import DataSettings, load_dataset, load_shared
from hedgerow.tasks.schema import Category, MisfitError, Table
from hedgerow.tasks.sites import Share, describe_site, load_site, load_test_set
from tests.test_images import class_folders
from tests.test_tables import HEADER, german, patients, table, write


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    one_class = [row for row in patients(90, 1) if row[-1] == "well"]
    other_city = [[*row[:2], "Lima", *row[3:-1], row[-1].title()] for row in patients(60, 2)]
    return {
        "a": table(write(root / "a.csv", one_class)),
        "b": table(write(root / "b.csv", [row[::-1] for row in other_city], HEADER[::-1])),
        "c": table(write(root / "c.csv", patients(60, 3), cell=german, delimiter=";")),
        "d": table(write(root / "d.csv", patients(60, 4))),
    }


@pytest.fixture(scope="module")
def honest(sites):
    return {name: describe_site(data) for name, data in sites.items()}


def test_unlike_sites_end_with_the_same_features_and_classes(sites, honest, tmp_path):
    agreement = agree(honest)
    schema = agreement.schema
    assert (agreement.misfits, schema.classes) == ({}, ("sick", "well"))
    assert schema == agree(dict(reversed(honest.items()))).schema
    assert schema.inputs.used[1].values == ("lima", "new york", "oslo, east", "zürich")
    for data in sites.values():
        dataset = load_site(data, schema)
        for examples in (dataset.train, dataset.test):
            age = schema.inputs.used[0]
            years = (examples.inputs[:, 0] * age.std + age.mean).round()
            assert examples.inputs.shape[1:] == schema.shape == (9,)
            assert examples.labels.tolist() == (years <= 55).tolist()
        assert len(dataset.test.labels) == pytest.approx(len(dataset.train.labels) / 4, abs=1)
    assert len(load_test_set(sites["d"], schema).labels) == 60
    (tmp_path / "schema.json").write_text(schema.to_json())
    declared = sites["d"].model_copy(update={"schema_path": str(tmp_path / "schema.json")})
    assert load_dataset(declared).schema == schema
    assert agree({"a": honest["a"]}, declared.declared_schema()).schema == schema


def test_a_description_shows_no_row(tmp_path):
    rows = [[*row, f"Mr {number // 10}"] for number, row in enumerate(patients())]
    for row in rows[:4]:
        row[2], row[7] = "Tiny Village", "leprosy"
    texts = []
    for richest in (10**6, 10**9):
        rows[0][3] = richest
        path = str(write(tmp_path / f"{richest}.csv", rows, [*HEADER, "Full name"]))
        texts.append(describe_site(data := table(path, test_path=path)))
    assert texts[0] == texts[1]
    for secret in ("tiny", "leprosy", "doctor", "mr ", str(tmp_path)):
        assert secret not in texts[0].lower()
    with pytest.raises(MisfitError, match=r"data\.classes") as caught:
        load_site(data, agree({"a": texts[0]}).schema)
    assert "leprosy" not in str(caught.value)
    schema = agree({"a": texts[0]}, classes=["well", "sick", "leprosy"]).schema
    assert load_site(data, schema).train.labels[:4].tolist() == [2] * 4


@pytest.mark.parametrize(("header", "people"), [("Patient", 4), ("seen with", 40)])
def test_people_with_many_rows_stay_at_the_site_unless_it_lists_them(tmp_path, header, people):
    rows = [[*row, f"Ms {number % people}"] for number, row in enumerate(patients(400))]
    path = write(tmp_path / "visits.csv", rows, [*HEADER, header])
    assert "ms 1" not in describe_site(table(path))
    assert "ms 1" in describe_site(table(path, categorical=header))


def test_a_server_cannot_make_a_site_train_on_its_identifiers(sites, honest):
    schema = agree(honest).schema
    guess = Table(columns=(*schema.inputs.used, Category(name="patient_id", values=("4001",))))
    with pytest.raises(MisfitError, match="'patient_id' looks like identifiers"):
        load_site(sites["d"], schema.model_copy(update={"inputs": guess}))


def edited(text, column=None, **changes):
    document = json.loads(text)
    columns = {entry["name"]: entry for entry in document["inputs"]["columns"]}
    (columns[column] if column else document).update(changes)
    return json.dumps(document)


@pytest.mark.parametrize(
    ("lie", "reason"),
    [
        (lambda text: None, "not a valid description"),
        (lambda text: "[" * 10**5, "not a valid description"),
        (lambda text: text + " " * 2**22, "at most"),
        (lambda text: text.replace("sick", "\ud800"), "not a valid description"),
        (lambda text: edited(text, "age", mean=float("nan")), "mean"),
        (lambda text: edited(text, "age", std=1e300), "std"),
        (lambda text: edited(text, "age", name=" "), "a name of its own"),
        (lambda text: edited(text, classes=["\x1b[2J", "b"]), "classes"),
        (lambda text: edited(text, classes=list(map(str, range(500)))), "names 500 classes"),
        (lambda text: edited(text, inputs={"kind": "counts", "width": 9}), "holds 9 counts"),
        (lambda text: edited(text, "age", name="years"), "lacks the column 'age'"),
        (
            lambda text: edited(text, "city", name="age", values=["x"]).replace('"age"', '"z"', 1),
            "'age' holds text",
        ),
    ],
)
def test_a_site_that_cannot_fit_is_named_and_changes_nothing(honest, lie, reason):
    agreement = agree({**honest, "liar": lie(honest["d"])})
    assert agreement.misfits.keys() == {"liar"}
    assert reason in agreement.misfits["liar"]
    assert agreement.misfits["liar"].isprintable()
    assert agreement.schema == agree(honest).schema


def test_a_minority_cannot_skew_the_scaling_or_crowd_out_categories(honest):
    lies = {}
    for liar in "xyz":
        lie = edited(honest["d"], "age", mean=1e90, std=1e90)
        lies[liar] = edited(lie, "city", values=[f"{liar}{n}" for n in range(256)])
    agreement = agree(honest | lies)
    age, city = agreement.schema.inputs.used[:2]
    assert 18 < age.mean < 90
    assert age.std < 50
    assert {"lima", "zürich"} < set(city.values)
    assert len(city.values) == 4 + 3 * 32
    assert "site 'x' has values far from the rest: check 'age'" in agreement.notes


def test_two_sites_that_differ_are_told_how(honest):
    with pytest.raises(HedgerowError, match=r"'c': it lacks the column 'years'.*'d': .*'age'"):
        agree({"c": honest["c"], "d": edited(honest["d"], "age", name="years")})


def test_image_sites_agree_on_a_size(tmp_path):
    sites = {
        name: DataSettings(
            name="images", path=str(class_folders(tmp_path / name, [name], 7)), image_size=size
        )
        for name, size in (("cat", 8), ("dog", 12), ("eel", None))
    }
    schema = agree({name: describe_site(data) for name, data in sites.items()}).schema
    for number, data in enumerate(sites.values()):
        train = load_site(data, schema).train
        assert (train.inputs.shape, set(train.labels.tolist())) == ((6, 3, 12, 12), {number})
    with pytest.raises(MisfitError, match=r"shape \(1, 8, 8\)"):
        load_site(DataSettings(), schema.model_copy(update={"classes": tuple("0123456789")}))


def test_shares_are_the_simulations_shards():
    data = DataSettings(max_train=300)
    whole, shards = load_shared(data, 5, 3)
    shares = [Share(client, 5, 3) for client in range(5)]
    descriptions = {str(share.client): describe_site(data, share) for share in shares}
    more = json.dumps(json.loads(descriptions["0"]) | {"classes": list("0123456789x")})
    agreement = agree(descriptions | {"liar": more})
    assert (agreement.schema, list(agreement.misfits)) == (whole.schema, ["liar"])
    held = [load_site(data, agreement.schema, share) for share in shares]
    for site, shard in zip(held, shards, strict=True):
        assert torch.equal(site.train.inputs, whole.train.inputs[shard])
        assert torch.equal(site.train.labels, whole.train.labels[shard])
    assert sum(len(site.test.labels) for site in held) == len(whole.test.labels)


def test_the_merge_needs_no_torch():
    code = "import sys, hedgerow.tasks.agreement; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
