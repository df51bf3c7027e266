"""Rows that differ on purpose, a program's credit, and an author's choice of rows."""

import re
from pathlib import Path

import pytest

from mlpbench.reports import findings
from support import (
    analysed,
    command,
    invented_run,
    needs,
    refused,
    results,
    saved,
    starter,
    succeeds,
    tiny,
    with_status,
)

NATIVE = "c-O3 [-march=native]"


@pytest.fixture
def run():
    run = invented_run({"xor": {"numpy": 9e-6, NATIVE: 3e-6, "exact.c": 2e-6, "table.c": 1e-6}})
    for contender in run.plan.impls[2:]:
        contender.is_file = True
    run.rows[-1] = run.rows[-1].model_copy(update={"differs": "a table", "accuracy": 0.75})
    credit = {"title": "Tiny <net>", "address": "https://example.org/net", "licence": "MIT"}
    run.builds["table.c"] = run.builds["table.c"].model_copy(update=credit)
    return run


def test_the_fastest_row_gets_no_rank_and_no_headline_if_it_differs(run):
    succeeds("report", saved(run, "run"))
    table = results("run")
    assert table["rank"].dropna().to_dict() == {"exact.c": 1, NATIVE: 2, "numpy": 3}
    assert table["seconds_per_sample"]["table.c"] == pytest.approx(1e-6, rel=0.01)
    assert findings.fastest(analysed(run), run.builds)[0] == "exact.c"
    assert re.fullmatch(
        r"exact.c is right.* table.c differs on purpose, and is not ranked.", findings.answer(analysed(run))
    )
    page = Path("run/report.html").read_text()
    apart = page.partition("Not the same arithmetic</h2>")[2].partition("<h2")[0]
    assert all(text in apart for text in ("table.c", "75.00%", "a table")) and "exact.c" not in apart
    assert "75.0%" in Path("run/table.md").read_text() and "Why some were not timed" not in page
    assert all(
        text in page for text in ("Tiny &lt;net&gt;", 'href="https://example.org/net"', "Licence: MIT")
    )


def test_an_author_chooses_the_rows_of_the_chart_with_their_order_and_labels(run):
    succeeds("report", saved(run, "run"), "--row", "numpy=Python", "--row", f"{NATIVE}=Plain C")
    for file in ("figures/bars.svg", "table.md"):
        text = Path("run", file).read_text()
        assert re.findall(r"[>|] *(Python|Plain C|exact.c|table.c) *[<|]", text) == ["Python", "Plain C"]
    assert "Did you mean 'numpy'" in refused("report", "run", "--row", "nunpy=Python")


@needs("cc")
@pytest.mark.slow
def test_a_program_that_differs_is_timed_and_scored_only_if_it_says_so():
    for name in ("silent", "honest", "broken"):
        rough = "NAN" if name == "broken" else "round(8 * a[j]) / 8"
        starter(f"{name}/net.c", "a[j] * (a[j] > 0)", f"{rough} * (a[j] > 0)")
        Path(name, "impl.toml").write_text("" if name == "silent" else 'differs = "three bits"')
    options = (
        "--impl",
        "silent",
        "--impl",
        "honest",
        "--impl",
        "broken",
        "--workload",
        tiny(),
        "--no-built-ins",
    )
    assert "cannot be the baseline" in refused("run", *options, "--baseline", "honest")
    status, text = command("run", *options, "--rounds", 1, "--out", "run")
    table = results("run")
    assert dict(table["status"]) == {"numpy": "ok", "silent": "wrong", "honest": "differs", "broken": "wrong"}
    assert table.loc["honest", ["seconds_per_sample", "accuracy", "distance"]].gt(0).all()
    assert list(table["rank"].dropna().index) == ["numpy"]
    assert status == 1 and "Not the same arithmetic" in text
    assert "honest: differs: three bits" in succeeds("check", "honest")


def test_programs_on_workloads_of_one_shape_share_one_chart_and_one_table():
    times = {"numpy": 8e-6, "wide.c": 2e-6, "narrow.c": 1e-6, "picky.c": 1e-6}
    run = invented_run({"xor": times, "or": times})
    wide, narrow = run.plan.workloads
    run.plan.workloads[1] = narrow.changed(network={"dtype": "float32", "bias": True})
    run.builds["narrow.c"].title = "A narrow net"
    for row in run.rows:
        if row.impl == "picky.c" or (row.impl, row.workload) in (("wide.c", "or"), ("narrow.c", wide.name)):
            with_status(row, "unsupported")
    succeeds("report", saved(run, "run"))
    table, _, footnote = Path("run/table.md").read_text().partition("\n\n")
    assert [line.split(" | ")[:3] for line in table.splitlines()[2:]] == [
        ["| A narrow net", "float32 data, biases", "1.00 µs"],
        ["| wide.c", "float64 data, no biases", "2.00 µs"],
        ["| numpy", "float64 data, no biases", "8.00 µs"],
    ]
    assert "picky.c" in footnote
    chart = Path("run/figures/bars.svg").read_text()
    assert [chart.count(f">{name}<") for name in ("A narrow net", "wide.c", "picky.c")] == [1, 1, 0]
