import csv
import json
import shutil
import subprocess
import sys
from base64 import b64decode
from collections import Counter
from html.parser import HTMLParser
from io import StringIO
from itertools import product
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.numpy
from matplotlib.figure import Figure
from typer.testing import CliRunner

from hedgerow.cli import app
from hedgerow.experiments.report.of_run import run_report
from hedgerow.experiments.report.of_sweep import sweep_report
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.experiments.spreadsheet import write_csv
from hedgerow.experiments.sweep_folder import Attempt, Cell, CellFolder, Sweep, write_sweep
from hedgerow.server_app.in_process import run_in_process
from tests.conftest import Finished

SMALL = {"device": "cpu", "clients": 8, "rounds": 3, "model.name": "linear"}
HOSTILE = "=_<script>alert(1)</script> $\\frac{$ ../漢\x00\ud800"
DEFENSES, ATTACKS, SHARES, SEEDS = ("fedavg", "median"), ("sign-flip", "lie"), (0.25, 0.5), (0, 1)


def ran(path, keys):
    run_in_process(SMALL | keys | {"out": str(path)})
    return path


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    ran(root / "central", {"attack.name": "lie", "attack.fraction": 0.5, "participation": 0.75})
    gossip = {"mode": "gossip", "rounds": 7, "report-every": 3, "shift.q": 0.5}
    ran(root / "gossip", gossip | {"topology.p": 0.4, "defense.name": "oracle"})
    axes = {"defense.name": DEFENSES, "attack.name": ATTACKS, "attack.fraction": SHARES}
    axes["seed"], cells = SEEDS, []
    for values in product(*axes.values()):
        labels, name = dict(zip(axes, values, strict=True)), cell_name(*values)
        folder = ran(CellFolder(root / "sweep", name).path, labels | {"rounds": 2})
        cells.append(Cell(name=name, labels=labels, keys=SavedRun(folder).keys()))
    write_sweep(root / "sweep", Sweep(title="study", axes=axes, overrides={}, cells=cells))
    return root


@pytest.fixture
def central(originals, tmp_path):
    return shutil.copytree(originals / "central", tmp_path / "central")


@pytest.fixture
def gossip(originals, tmp_path):
    return shutil.copytree(originals / "gossip", tmp_path / "gossip")


@pytest.fixture
def sweep(originals, tmp_path):
    return shutil.copytree(originals / "sweep", tmp_path / "sweep")


def cell_name(*values):
    return "-".join(map(str, values)).replace(".", "_")


def cell(sweep, *values):
    return CellFolder(sweep, cell_name(*values))


def accuracies(sweep, *setting):
    return [cell(sweep, *setting, seed).summary["accuracy"] for seed in SEEDS]


def edit(file, change):
    """Let `change` alter a JSON file, or each line of a log."""
    texts = file.read_text().splitlines() if file.suffix == ".jsonl" else [file.read_text()]
    records = list(map(json.loads, texts))
    for record in records:
        change(record)
    file.write_text("".join(f"{json.dumps(record)}\n" for record in records))


def report(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)])


def saved(folder, name):
    with (folder / "report-files" / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def chart(content, title):
    [found] = [c for section in content.sections for c in section.charts if c.data.title == title]
    return found


def drawn(chart):
    axes = Figure().add_subplot()
    chart.draw(axes)
    return axes


def heat_map(sweep, share):
    found = chart(sweep_report(sweep), f"Accuracy, %: attack.fraction = {share}")
    return {(defense, attack): rest for defense, attack, *rest in found.data.rows}


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text, self.links, self.images = set(), "", [], []
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name == "src":
                svg = b64decode(value.removeprefix("data:image/svg+xml;base64,"), validate=True)
                self.images.append(ElementTree.fromstring(svg))
            elif name == "href":
                self.links.append(value)

    def handle_data(self, data):
        self.text += data


def test_a_runs_page_holds_the_numbers_of_its_folder_and_needs_no_torch(central):
    program = (
        "import sys; from hedgerow.cli import app; app(sys.argv[1:], standalone_mode=False); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, "report", central], check=True)
    run, page = Finished(central), Page(central)
    assert f"{run.summary['accuracy']:.1%}" in page.text
    assert all(link.startswith("#") for link in page.links)
    assert len(page.images) == len(list(central.glob("report-files/*.svg"))) >= 8
    curve = [float(row["accuracy"]) for row in saved(central, "accuracy-by-round")]
    assert curve == [line["accuracy"] for line in run.rounds]
    verdicts = saved(central, "verdicts-by-round")
    assert [(int(row["round"]), row["client"], row["reason"]) for row in verdicts] == [
        (line["round"], *refusal) for line in run.rounds for refusal in line["refused"].items()
    ]
    attackers = [row for row in saved(central, "refusals-by-client") if row["role"] == "attacker"]
    refused, asked = (sum(int(row[key]) for row in attackers) for key in ("refused", "updates"))
    assert refused / asked == run.summary["tpr"]
    [clusters] = central.glob("report-files/clusters-in-round-*.csv")
    for row in saved(central, clusters.stem):
        note = run.rounds[int(row["round"]) - 1]["notes"][row["client"]]
        assert [float(row["first"]), float(row["second"])] == note["point"]


def test_the_map_paints_each_verdict_in_its_place(central):
    axes = drawn(chart(run_report(central), "Verdicts by round"))
    [legend] = axes.figure.legends
    meanings = {(1.0, 1.0, 1.0): None} | {
        tuple(np.round(patch.get_facecolor()[:3], 2)): text.get_text().replace("\n", " ")
        for patch, text in zip(legend.legend_handles, legend.texts, strict=True)
    }
    for label, pixels in zip(axes.get_yticklabels(), axes.images[0].get_array(), strict=True):
        client = label.get_text()
        for line, pixel in zip(Finished(central).rounds, pixels, strict=True):
            verdicts = dict.fromkeys(map(str, line["admitted"]), "admitted")
            verdicts |= {c: f"refused: {why}" for c, why in line["refused"].items()}
            assert meanings[tuple(np.round(pixel, 2))] == verdicts.get(client)


def test_norms_and_traffic_are_shown_where_the_log_has_them(central):
    def measure(line):
        line["traffic"] = {"sent": 2_000_000 * line["round"], "received": 1_000_000}
        for client, note in line["notes"].items():
            note["norm"] = float(client)

    edit(central / "rounds.jsonl", measure)
    run, content = Finished(central), run_report(central)
    assert content.figures["Megabytes per round"] == "5"
    probed = [int(c) for line in run.rounds for c, note in line["notes"].items() if "point" in note]
    medians = {row[1]: row[5] for row in chart(content, "Norms of responses").data.rows}
    assert medians["attacker"] == np.median([c for c in probed if c in run.summary["attackers"]])
    assert medians["honest"] == np.median([c for c in probed if c not in run.summary["attackers"]])


def test_a_gossip_run_shows_its_graph_shifts_and_refusals(gossip):
    assert report(gossip, "--format", "png", "--format", "pdf").exit_code == 0
    summary, edges = Finished(gossip).summary, SavedRun(gossip).graph()
    weights = [tuple(map(float, row.values())) for row in saved(gossip, "mixing-weights")]
    assert weights == list(zip(edges["receivers"], edges["senders"], edges["weights"], strict=True))
    assert (gossip / "report-files/mixing-weights.png").read_bytes().startswith(b"\x89PNG")
    assert (gossip / "report-files/mixing-weights.pdf").read_bytes().startswith(b"%PDF")
    shifts = {row["shift"]: row["accuracy"] for row in saved(gossip, "accuracy-at-a-budget-of-0p5")}
    assert float(shifts["L2 shift"]) == summary["accuracy_l2"]
    refused = Counter()
    for row in saved(gossip, "verdicts-by-round"):
        refused[row["client"], row["reason"]] += int(row["updates"])
    assert refused == {
        (client, why): n for client, whys in summary["refused"].items() for why, n in whys.items()
    }


def test_a_graph_that_is_not_stored_is_drawn_again_only_if_it_fits_the_log(gossip):
    weights = safetensors.numpy.load_file(gossip / "graph.safetensors")["weights"]
    (gossip / "graph.safetensors").unlink()
    assert [row[2] for row in chart(run_report(gossip), "Mixing weights").data.rows] == [*weights]
    config = gossip / "config.toml"
    config.write_text(config.read_text().replace("p = 0.4", "p = 0.9"))
    [section] = [s for s in run_report(gossip).sections if s.title == "The gossip graph"]
    assert not section.charts
    assert "no longer give the graph" in section.finding


def test_a_killed_run_is_labelled_and_scored_from_its_log(central):
    second = Finished(central).rounds[1]
    log = central / "rounds.jsonl"
    log.write_bytes(log.read_bytes()[:-20])
    edit(central / "summary.json", lambda summary: summary.update(status="running", accuracy=None))
    content = run_report(central)
    assert content.warnings[0].startswith("Unfinished")
    assert "after 2 of 3 rounds" in content.warnings[0]
    assert content.figures["Accuracy"] == f"{second['accuracy']:.1%}"

    log.unlink()
    (central / "summary.json").unlink()
    assert report(central).exit_code == 0
    assert "after 0 of 3 rounds" in Page(central).text


def test_a_deployed_runs_names_and_errors_stay_text(central):
    def deploy(line):
        line.update(
            accuracy=None,
            loss=1e308 ** (line["round"] > 1),
            notes={},
            admitted=[1],
            refused={"0": HOSTILE},
        )

    edit(central / "rounds.jsonl", deploy)
    unknown = dict.fromkeys(("accuracy", "tpr", "fpr", "attackers"))
    ending = {"status": "failed", "error": HOSTILE, "names": {"0": HOSTILE, "1": "$north$"}}
    edit(central / "summary.json", lambda summary: summary.update(unknown | ending))
    assert report(central).exit_code == 0
    page = Page(central)
    assert "script" not in page.tags
    for words in ("Failed", "<script>", "attackers unknown", "No accuracy was measured"):
        assert words in page.text
    assert "TPR" not in page.text
    texts = [text for image in page.images for text in image.itertext()]
    assert "$north$" in texts
    assert any("<script>alert(1)</script>" in text for text in texts)
    [row, *_] = saved(central, "verdicts-by-round")
    assert row["client"] == row["reason"] == f"'{HOSTILE[:-1]}?"


def test_no_text_becomes_a_formula():
    stream = StringIO()
    write_csv(stream, [["=1+1", " @x", "-2+3", "\tx", "-1", -1.5, "a=b"]])
    [row] = csv.reader(StringIO(stream.getvalue()))
    assert row == ["'=1+1", "' @x", "'-2+3", "'\tx", "-1", "-1.5", "a=b"]


def test_a_report_replaces_only_what_a_report_wrote(central):
    log, page = central / "rounds.jsonl", central / "report.html"
    log.write_text(log.read_text().splitlines(keepends=True)[0])
    page.write_text("mine")
    refusal = report(central, "--panels", 1)
    assert refusal.exit_code == 1
    assert "report.html was not written by" in refusal.stderr
    assert page.read_text() == "mine"
    assert not (central / "report-files").exists()

    page.unlink()
    assert report(central, "--panels", 1).exit_code == 0
    edited, stale = (central / f"report-files/accuracy-by-round.{kind}" for kind in ("svg", "csv"))
    edited.write_text("mine")
    log.unlink()
    assert report(central).exit_code == 0
    assert edited.read_text() == "mine"
    assert not stale.exists()


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (None, "is not a run or a sweep"),
        ("not JSON\n", "line 1 of"),
        ('{"round": 1, "seconds": "soon"}\n', "is damaged"),
    ],
)
def test_a_bad_folder_gets_one_clear_line(central, log, message):
    if log:
        (central / "rounds.jsonl").write_text(log)
    result = report(central if log else central.parent)
    assert result.exit_code == 1
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_heat_map_averages_only_seeds_and_gives_the_worst_case(sweep):
    for share, defense in product(SHARES, DEFENSES):
        entries = heat_map(sweep, share)
        for attack in ATTACKS:
            seeds = accuracies(sweep, defense, attack, share)
            assert entries[defense, attack] == pytest.approx(
                [np.mean(seeds), np.std(seeds, ddof=1), ""]
            )
        assert entries[defense, "worst case"] == min(entries[defense, a] for a in ATTACKS)


def test_lines_follow_the_runs_by_round_and_by_attacker_share(sweep):
    content = sweep_report(sweep)
    by_share = drawn(chart(content, "Accuracy by attacker share: lie"))
    by_round = drawn(chart(content, "Accuracy by round: lie, attack.fraction = 0.5"))
    for index, defense in enumerate(DEFENSES):
        means = [np.mean(accuracies(sweep, defense, "lie", share)) for share in SHARES]
        assert by_share.lines[index].get_xydata() == pytest.approx(np.c_[SHARES, means])
        runs = [Finished(cell(sweep, defense, "lie", 0.5, seed).path) for seed in SEEDS]
        logs = np.array([[line["accuracy"] for line in run.rounds] for run in runs])
        assert by_round.lines[index].get_ydata() == pytest.approx(logs.mean(axis=0))
        band = by_round.collections[index].get_paths()[0].vertices[:, 1]
        assert band.max() == pytest.approx((logs.mean(axis=0) + logs.std(axis=0, ddof=1)).max())


def test_cells_without_a_result_are_labelled_and_in_no_mean(sweep):
    for seed in SEEDS:
        shutil.rmtree(cell(sweep, "fedavg", "lie", 0.5, seed).path)
        cell(sweep, "fedavg", "lie", 0.5, seed).record(Attempt("failed", "=out of memory"))
        shutil.rmtree(cell(sweep, "median", "lie", 0.25, seed).path)
    running = cell(sweep, "median", "lie", 0.5, 1).path / "summary.json"
    edit(running, lambda summary: summary.update(status="running"))
    stalled = cell(sweep, "fedavg", "lie", 0.25, 0)
    edit(stalled.path / "summary.json", lambda summary: summary.update(status="failed"))
    stalled.record(Attempt("stalled"))
    (cell(sweep, "median", "sign-flip", 0.5, 0).path / "rounds.jsonl").write_text("damaged\n")

    half, quarter = heat_map(sweep, 0.5), heat_map(sweep, 0.25)
    assert half["fedavg", "lie"] == half["fedavg", "worst case"] == [None, None, "failed"]
    assert half["median", "lie"] == [accuracies(sweep, "median", "lie", 0.5)[0], None, "*"]
    assert quarter["median", "lie"] == [None, None, "not run"]
    assert quarter["median", "worst case"][2] == "*"
    assert quarter["fedavg", "lie"][0] == np.mean(accuracies(sweep, "fedavg", "lie", 0.25))
    assert quarter["fedavg", "lie"][2] == "†"

    edit(sweep / "sweep.json", lambda manifest: manifest.update(overrides={"rounds": 2}))
    assert report(sweep, "--panels", 1).exit_code == 0
    text = Page(sweep).text
    for words in ("3 failed", "2 not run", "1 unfinished", "file: rounds = 2", "not drawn"):
        assert words in text
    errors = [row["error"] for row in saved(sweep, "runs-without-a-result")]
    assert errors.count("'=out of memory") == 2


def test_unlike_configs_under_one_label_are_not_averaged(sweep):
    def hide_the_share(manifest):
        del manifest["axes"]["attack.fraction"]
        for one in manifest["cells"]:
            del one["labels"]["attack.fraction"]

    before = heat_map(sweep, 0.5)
    edit(sweep / "sweep.json", hide_the_share)
    assert heat_map(sweep, 0.5) == before


def test_a_crowded_chart_is_cut_into_parts_that_lose_no_series(sweep):
    def crowd(manifest):
        first = manifest["cells"][0]
        manifest["axes"] = {"defense": [f"rule {number}" for number in range(30)]}
        manifest["cells"] = [
            first | {"labels": {"defense": d}} for d in manifest["axes"]["defense"]
        ]

    edit(sweep / "sweep.json", crowd)
    parts = [chart(sweep_report(sweep), f"Accuracy: sign-flip (part {n})").data for n in (1, 2)]
    assert [row[0] for part in parts for row in part.rows] == [f"rule {n}" for n in range(30)]


def test_a_run_under_any_attack_stands_for_each(sweep):
    def keep_one_attack(manifest):
        fedavg = [one for one in manifest["cells"] if one["name"].startswith("fedavg-lie")]
        for one in fedavg:
            one["labels"]["attack"] = "any"
        manifest["cells"] = fedavg + [c for c in manifest["cells"] if "median" in c["name"]]

    expected = heat_map(sweep, 0.5)["fedavg", "lie"]
    edit(sweep / "sweep.json", keep_one_attack)
    entries = heat_map(sweep, 0.5)
    assert {attack for _, attack in entries} == {*ATTACKS, "worst case"}
    assert entries["fedavg", "lie"] == entries["fedavg", "sign-flip"] == expected
