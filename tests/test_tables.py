"""Users' tables, as programs and spreadsheets save them."""

import csv
import sys
from datetime import date, timedelta
from importlib.util import find_spec

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from hedgerow import text_tables
from hedgerow.errors import HedgerowError
from hedgerow.tasks import data as data_module
from hedgerow.tasks.data import DataSettings, encode_file, load_dataset, load_shared, select
from hedgerow.tasks.schema import Schema
from hedgerow.tasks.sources import sheets

HEADER = ["patient_id", "age", "city", "income", "joined", "member", "notes", "label"]


def patients(count=60, seed=0):
    draw = np.random.default_rng(seed)
    return [
        [
            1000 * seed + row,
            age := int(draw.integers(18, 90)),
            str(draw.choice(["New York", "Zürich", "Oslo, east"])),
            round(float(draw.uniform(500, 9000)), 2),
            date(2024, 1, 1) + timedelta(int(draw.integers(300))),
            bool(draw.random() < 0.5),
            f"seen by doctor {seed}-{row}",
            "sick" if age > 55 else "well",
        ]
        for row in range(count)
    ]


def write(path, rows=None, header=HEADER, above="", cell=str, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(above)
        body = ([cell(value) for value in row] for row in rows or patients())
        csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows([header, *body])
    return path


def table(path, **keys):
    return DataSettings(name="table", path=str(path), **keys)


def assert_same(first, second):
    assert first.schema == second.schema
    for ours, theirs in ((first.train, second.train), (first.test, second.test)):
        assert torch.equal(ours.inputs, theirs.inputs)
        assert torch.equal(ours.labels, theirs.labels)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load_dataset(table(write(tmp_path_factory.mktemp("clean") / "t.csv")))


def test_features_are_scikit_learns_fitted_on_the_training_rows(tmp_path, caplog):
    rows = patients()
    for row in rows[::7]:
        row[3] = "n/a"
    settings = table(write(tmp_path / "t.csv", rows))
    train, test = select(settings)
    dataset = load_dataset(settings)
    frame = pd.read_csv(settings.path, parse_dates=["joined"])
    frame["joined"] = (frame["joined"] - pd.Timestamp("2024-01-01")).dt.days
    numbers, categories = ["age", "income", "joined"], ["city", "member"]
    scaler = StandardScaler().fit(frame.loc[train.rows, numbers])
    encoder = OneHotEncoder(sparse_output=False).fit(frame.loc[train.rows, categories])
    for pool, examples in ((train, dataset.train), (test, dataset.test)):
        part = frame.loc[pool.rows]
        age, income, joined = np.nan_to_num(scaler.transform(part[numbers])).T
        city, member = np.split(encoder.transform(part[categories]), [3], axis=1)
        expected = np.column_stack([age, city, income, part["income"].isna(), joined, member])
        assert examples.inputs.numpy() == pytest.approx(expected, abs=0.06)  # They are rounded.
        assert examples.labels.tolist() == (part["label"] == "well").tolist()
    assert "identifiers: 'patient_id'" in caplog.text
    assert "free text, or too many different values: 'notes'" in caplog.text

    for row in test.rows:
        rows[row][1:4] = [10**6, "Elsewhere", ""]
    changed = load_dataset(table(write(tmp_path / "changed.csv", rows)))
    assert changed.schema == dataset.schema
    assert torch.equal(changed.train.inputs, dataset.train.inputs)
    assert changed.test.inputs[0, :6].tolist() == [10, 0, 0, 0, 0, 1]


def german(value):
    if isinstance(value, float):
        return f"{value:,.2f} €".translate(str.maketrans(",.", ".,"))
    return value.strftime("%d.%m.%Y") if isinstance(value, date) else value


def american(value):
    if isinstance(value, float):
        return f"${value:,.2f}"
    return f"{value.month}/{value.day}/{value:%y}" if isinstance(value, date) else value


@pytest.mark.parametrize(
    "saving",
    [
        {
            "above": "\ufeffLabel;\r\nPatients, 2024;;\r\n;;;\r\n",
            "header": [f" {name.upper()} " for name in HEADER],
            "rows": [row for patient in patients() for row in (patient, [""] * 8)],
            "cell": german,
            "delimiter": ";",
            "lineterminator": "\r\n",
        },
        {"cell": american, "quoting": csv.QUOTE_ALL, "above": "sep=,\n"},
        {"delimiter": "\t", "lineterminator": "\r"},
        {"header": HEADER[::-1], "rows": [row[::-1] for row in patients()]},
        {"header": ["", *HEADER, ""], "rows": [[7, *row, ""] for row in patients()]},
        {"cell": lambda v: (v - date(1899, 12, 30)).days if isinstance(v, date) else v},
        {"cell": lambda v: f"{v:%d %b %Y}" if isinstance(v, date) else str(v).replace(" ", "\xa0")},
        {
            "cell": lambda v: (
                f"{v:.18e}" if type(v) in (int, float) else str(v).replace("ü", "u\u0308")
            )
        },
    ],
)
def test_a_spreadsheets_csv_equals_the_clean_one(tmp_path, clean, saving):
    assert_same(load_dataset(table(write(tmp_path / "t.CSV", **saving))), clean)


def test_excel_and_parquet_equal_the_csv(tmp_path, clean):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    page = book.create_sheet("Data")
    for row in (["Patients"], [], HEADER, *patients()):
        page.append(row)
    book.save(tmp_path / "t.xlsx")
    assert_same(load_dataset(table(tmp_path / "t.xlsx")), clean)
    book.copy_worksheet(page)
    book.save(tmp_path / "two.xlsx")
    with pytest.raises(HedgerowError, match=r"set data\.sheet to 'Data', 'Data Copy'"):
        load_dataset(table(tmp_path / "two.xlsx"))
    assert_same(load_dataset(table(tmp_path / "two.xlsx", sheet="data")), clean)
    frame = pd.DataFrame(patients(), columns=HEADER, index=np.arange(60) ** 2)
    frame.astype({"city": "category", "joined": "datetime64[ns]"}).to_parquet(
        tmp_path / "t.parquet"
    )
    assert_same(load_dataset(table(tmp_path / "t.parquet")), clean)


@pytest.mark.parametrize(
    ("cells", "message", "keys", "mean"),
    [
        (["1.200", "1.400"], r"line 2, column 'x'.*'1.200'.*data\.decimal", {"decimal": ","}, 1300),
        (["1,200", "1,400"], r"'1,200'.*data\.decimal", {"decimal": ","}, 1.3),
        (["01/02/1900", "03/02/1900"], r"'01/02/1900'.*data\.day-first", {"day_first": True}, 34),
    ],
)
def test_an_ambiguity_is_named_and_can_be_settled(tmp_path, cells, message, keys, mean):
    rows = [[cell, label] for cell in cells for label in "ab"]
    path = write(tmp_path / "t.csv", rows, ["x", "label"], delimiter=";")
    with pytest.raises(HedgerowError, match=message):
        load_dataset(table(path))
    schema = load_dataset(table(path, test_path=str(path), **keys)).schema
    assert schema.inputs.used[0].mean == mean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,label\n", "no rows"),
        ("Title\nx,y,Class\n1,2,a\n", "no column 'label'.* columns are 'x', 'y', 'Class'"),
        ("x,X,label\n1,2,a\n", "several columns named 'x'"),
        ("x,label\n1,a\n2\n", "line 3 has 1 cells"),
        ("x,label\n1,a\n2,5,b\n", "line 3 has 3 cells"),
        ('x,label\n1,a\n"2,b\n3,a\n', "line 3: .*quotes"),
        ("x,label\n1,a\n2,b\nTotal,3\n", "line 4 is a 'Total' row"),
        ("x,label\n" + "1,a\n2,b\n" * 4 + "about 3,a\n", "line 10, column 'x': 'about 3'"),
        ("x,label\n" + "1,a\n2,b\n" * 4 + "1e999,a\n", "line 10, column 'x'"),
        ("x;label\n" + "1,5;a\n2.5;b\n" * 4, "line 3, column 'x': numbers use both"),
        ("x,label\n" + "13/1/2024,a\n1/13/2024,b\n" * 4, "line 3.* not a usable date"),
        ("x,label\n" + "1,Spam\n2,spam.\n3,ham\n" * 4, "'Spam', 'spam.' look like one class"),
        ("x,label\n" + "1,a\n2,a\n" * 4, "two classes or more, but found 'a'"),
        ("x,label\n1,a\n2,b\n", "too few to hold any out"),
        ("id,label\n" + "1,a\n2,b\n" * 4, "no column can serve.*'id'"),
        ("x,label\n" + "".join(f"1,{n / 7}\n" for n in range(50)), "too many to be classes"),
        ("x,label\n1,caf\udce9\n", "UTF-8"),
    ],
    ids=range(18),
)
def test_a_bad_table_gets_its_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text, "utf-8", "surrogateescape")
    with pytest.raises(HedgerowError, match=message):
        load_dataset(table(tmp_path / "t.csv"))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls"])
def test_a_damaged_file_is_named(tmp_path, name):
    with pytest.raises(HedgerowError, match=f"cannot read .*{name}"):
        load_dataset(table(write(tmp_path / name)))


def test_lone_classes_train_and_unlabelled_rows_are_reported(tmp_path, caplog):
    rows = patients()
    for number in range(8):
        rows[number][-1] = f"rare {number}"
    rows[20][-1] = "N/A"
    dataset = load_dataset(table(write(tmp_path / "t.csv", rows)))
    assert dataset.train.labels.bincount()[:8].tolist() == [1] * 8
    assert len(dataset.train.labels) + len(dataset.test.labels) == 59
    assert "only one training example: 'rare 0'" in caplog.text
    assert "no label: 1, first at" in caplog.text
    with pytest.raises(HedgerowError, match=r"clients = 70, but table has \d+ examples"):
        load_shared(table(tmp_path / "t.csv"), 70, 0)


def test_the_user_chooses_columns_and_classes(tmp_path):
    path = write(tmp_path / "t.csv")

    def kinds(**keys):
        return {c.name: c.kind for c in load_dataset(table(path, **keys)).schema.inputs.used}

    chosen = kinds(features="Age, patient_id", categorical="age")
    assert chosen == {"age": "category", "patient_id": "number"}
    assert kinds(ignore="age, city, joined").keys() == {"income", "member"}
    with pytest.raises(HedgerowError, match=r"'agee', which data\.ignore names"):
        kinds(ignore="agee")
    turned = load_dataset(table(path, classes="WELL, sick, other"))
    assert turned.classes == 3
    assert torch.equal(turned.train.labels, 1 - load_dataset(table(path)).train.labels)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"label": "x"}, r"data\.label is set, but digits"),
        ({"name": "table", "client_column": "x", "partition": "iid"}, "no other partition"),
        ({"partition": "given"}, "goes with one of"),
        ({"classes": "a, a"}, "different names"),
        ({"name": "images"}, r"needs data\.path"),
    ],
)
def test_settings_that_cannot_apply(keys, message):
    with pytest.raises(HedgerowError, match=message):
        load_dataset(DataSettings(**keys))


def test_clients_come_from_a_column_or_from_files(tmp_path):
    held = {"site 2": patients(30, 1), "site 10": patients(20, 2), "site 11": patients(1, 3)}
    write(tmp_path / "all.csv", [[*r, s] for s in held for r in held[s]], [*HEADER, "Site"])
    for site, rows in held.items():
        write(tmp_path / f"sites/{site}.csv", rows, cell=german, delimiter=";")
    test = str(write(tmp_path / "new.csv", patients(9, 4)))
    column = table(tmp_path / "all.csv", client_column="site", test_path=test)
    folder = table(tmp_path / "sites", client_folders=True, test_path=test)
    (first, shards), (second, same) = (load_shared(data, 3, 0) for data in (column, folder))
    assert list(map(len, shards)) == [30, 20, 1]
    assert (first.schema, len(first.test.labels)) == (second.schema, 9)
    for ours, theirs in zip(shards, same, strict=True):
        assert torch.equal(first.train.inputs[ours], second.train.inputs[theirs])
    mostly_test = table(tmp_path / "all.csv", client_column="site", test_fraction=0.95)
    assert all(map(len, load_shared(mostly_test, 3, 0)[1]))
    with pytest.raises(HedgerowError, match="set clients = 3"):
        load_shared(column, 20, 0)


def test_a_folders_test_file_is_found_and_checked(tmp_path):
    write(tmp_path / "a/heart_train.csv")
    write(tmp_path / "a/heart_test.csv", patients(7, 1))
    dataset = load_dataset(table(tmp_path / "a"))
    assert (len(dataset.train.labels), len(dataset.test.labels)) == (60, 7)
    write(tmp_path / "b/heart.csv")
    write(tmp_path / "b/Test.csv", patients(7, 1))
    assert_same(load_dataset(table(tmp_path / "b")), dataset)
    odd = write(tmp_path / "odd.csv", [[*patients()[0][:-1], "ill"]])
    with pytest.raises(HedgerowError, match="test examples have the labels 'ill'"):
        load_dataset(table(tmp_path / "a", test_path=str(odd)))


@pytest.mark.parametrize(
    ("train", "test", "is_named"),
    [
        ("heart.csv", "heart_test.csv", False),
        ("train_data.csv", "Test Data.csv", False),
        ("north/all.csv", "north/test.csv", False),
        ("heart.csv", "later.csv", True),
    ],
)
def test_test_rows_in_the_folder_are_not_trained_on(tmp_path, train, test, is_named):
    write(tmp_path / train)
    write(tmp_path / test, patients(7, 1))
    pools = select(table(tmp_path, test_path=str(tmp_path / test) if is_named else None))
    assert list(map(len, pools)) == [60, 7]


def test_a_table_and_its_export_are_not_joined(tmp_path):
    pd.read_csv(write(tmp_path / "heart.csv")).to_parquet(tmp_path / "heart.parquet")
    with pytest.raises(HedgerowError, match=r"heart\.csv and .*heart\.parquet look like one"):
        load_dataset(table(tmp_path))


def test_a_listed_class_is_no_missing_label(tmp_path):
    path = write(tmp_path / "t.csv", [[1, "EU"], [2, "NA"], [3, "?"]] * 5, ["x", "label"])
    assert load_dataset(table(path, classes="EU, NA")).train.labels.bincount().tolist() == [4, 4]


def test_new_rows_may_lose_zeros_or_resemble_a_summary(tmp_path):
    rows = [["average", "01234", "a"], ["good", "90210", "b"]] * 5
    path = write(tmp_path / "t.csv", rows, ["grade", "zip", "label"])
    schema = load_dataset(table(path, categorical="zip")).schema
    new = write(tmp_path / "new.csv", [["Average", 1234]], ["grade", "zip"])
    assert encode_file(schema, new)[1].tolist() == [[1, 0, 1, 0]]


def test_new_rows_are_encoded_as_the_training_rows_were(tmp_path, clean):
    schema = Schema.from_json(clean.schema.to_json())
    train, _ = select(table(write(tmp_path / "t.csv")))
    rows = [patients()[row][5:0:-1] for row in train.rows[:2]]
    path = write(tmp_path / "new.csv", rows, HEADER[5:0:-1], cell=german, delimiter=";")
    names, inputs = encode_file(schema, path)
    assert names == ["line 2", "line 3"]
    assert torch.equal(inputs, clean.train.inputs[:2])
    with pytest.raises(HedgerowError, match="no column 'city', which the model names"):
        encode_file(schema, write(tmp_path / "few.csv", [[30]], ["age"]))


def test_a_process_reads_a_data_set_once_for_all_its_cells(tmp_path):
    path = write(tmp_path / "t.csv")
    whole, _ = load_shared(table(path), 3, 0)
    path.unlink()
    load_shared(DataSettings(), 3, 0)
    assert load_shared(table(path, partition="iid"), 5, 1)[0] is whole
    small, shards = load_shared(table(path, max_train=30, max_test=4), 2, 2)
    assert (sum(map(len, shards)), len(small.test.labels)) == (30, 4)


def test_sizes_past_the_limits_are_refused(tmp_path, monkeypatch):
    path = write(tmp_path / "t.csv")
    limits = [(sheets, "MAX_BYTES"), (sheets, "MAX_COLUMNS"), (text_tables, "MAX_LINE")]
    for module, limit in limits:
        with monkeypatch.context() as patch:
            patch.setattr(module, limit, 5)
            with pytest.raises(HedgerowError, match=r"limit (is|of) 5"):
                load_dataset(table(path))
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 999}))
    with pytest.raises(HedgerowError, match=r"reading .* over half of the .* free memory"):
        load_dataset(table(path))
    assert not data_module._encoded.cache_info().currsize  # It made what room it could.


def test_a_table_trains_from_end_to_end(tmp_path, run):
    path = write(tmp_path / "t.csv", patients(400), cell=german, delimiter=";")
    keys = {"data.name": "table", "data.path": str(path), "data.client-column": "City"}
    finished = run(
        keys | {"clients": 3, "rounds": 3, "attack.name": "none", "defense.name": "fedavg"}
    )
    assert finished.summary["accuracy"] > 0.9


def test_huggingface_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr_datasets", None)
    with pytest.raises(HedgerowError, match="pip install flwr-datasets"):
        load_dataset(DataSettings(name="huggingface", repo="some/set"))


@pytest.mark.skipif(not find_spec("flwr_datasets"), reason="needs the huggingface extra")
def test_huggingface_reads_a_local_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "set").mkdir()
    splits = {"train": patients(), "validation": patients(9, 1), "test": patients(5, 2)}
    for name, rows in splits.items():
        frame = pd.DataFrame(rows, columns=HEADER)
        hidden = frame.assign(label="") if name == "test" else frame
        hidden.to_parquet(tmp_path / f"set/{name}.parquet")
    ours = load_dataset(DataSettings(name="huggingface", path=str(tmp_path / "set")))
    test = str(tmp_path / "set/validation.parquet")
    assert_same(ours, load_dataset(table(tmp_path / "set/train.parquet", test_path=test)))
    assert len(ours.test.labels) == 9


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({"clients": 3, "defense.name": "median"}, ["New York", "Oslo, east", "Zürich"]),
        (
            {"mode": "gossip", "clients": 4, "attack.nodes": "1", "topology.name": "complete"},
            ["New York", "node 1", "Oslo, east", "Zürich"],
        ),
    ],
)
def test_clients_from_a_column_keep_their_names(run, tmp_path, keys, names):
    path = write(tmp_path / "t.csv")
    data = {"data.name": "table", "data.path": str(path), "data.client-column": "city"}
    assert list(run(keys | data | {"rounds": 1}).summary["names"].values()) == names
