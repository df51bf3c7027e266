"""The report as its reader meets it: the answer, the user's own files, and the page in a browser."""

import csv
import html
import re
import shutil
import statistics
from pathlib import Path

import pytest
from browser import opened
from markdown_it import MarkdownIt

from mlpbench.impls.registry import BUILT_IN, FRAMEWORKS
from mlpbench.record import store
from mlpbench.reports import caveats, columns, figures, findings, post
from mlpbench.reports.rendering import typeset
from mlpbench.workloads import catalogue
from support import STORED, analysed, invented_run, needs, page_at, readings, saved, succeeds, with_status

HOSTILE = "=cmd|'/c' <img src=x onerror=alert(1)> [a](b) $x^$ *b*.c"


def run_of(times, rounds=8, **failures):
    """Names with a dot are the user's files. `failures` gives a status to the file of that stem."""
    run = invented_run(times, rounds)
    run.environment.blas_variables = {}
    for contender in run.plan.impls:
        contender.is_file = "." in contender.name
    for row in run.rows:
        row.rounds = readings([times[row.workload][row.impl]] * rounds)
        if status := failures.get(row.impl.partition(".")[0]):
            with_status(row, status, f"the cause, as seen on {row.workload}")
    return run


ANSWERS = {
    "c-O3 is the fastest on both workloads: 2.00× to 8.00× faster than numpy.": {
        "xor": {"numpy": 8, "c-O3": 1},
        "or": {"numpy": 2, "c-O3": 1},
    },
    "numpy is the fastest on 2 of 3 workloads: 4.00× faster than c-O3. c-O3 wins elsewhere.": {
        "xor": {"numpy": 8, "c-O3": 1},
        "or": {"numpy": 1, "c-O3": 4},
        "and": {"numpy": 1, "c-O3": 4},
    },
    "None is clearly the fastest, but c-O3 measured best on xor: 8.00× faster than numpy.": {
        "xor": {"numpy": 8, "c-O3": 1, "c-asm": 1.01}
    },
    "c-O3 is the fastest on the OR gate: 2.00× faster than numpy.": {
        "xor": {"numpy": 1},
        "or": {"numpy": 2, "c-O3": 1},
    },
    "c-O3 is the fastest on xor: 3.00× faster than c-O0.": {"xor": {"c-O0": 3, "c-O3": 1}},
    "numpy is right, and takes 2.00 s per sample.": {"xor": {"numpy": 2}},
    "The sweeps show how the times grow with the sizes.": {"width-sweep-16": {"numpy": 2, "c-O3": 1}},
    "a.c is right. Against numpy, it is 171× slower on xor.": {"xor": {"numpy": 1, "a.c": 171}},
    "bad.c is wrong, so it was not timed.": {"xor": {"numpy": 1, "bad.c": 1}},
    "odd.c could not be run.": {"xor": {"numpy": 1, "odd.c": 1}},
    "Of your 2 files, only a.c is right. Against numpy, it is 4.00× slower on xor.": {
        "xor": {"numpy": 1, "a.c": 4, "bad.c": 1}
    },
    "None of your 2 files is right.": {"xor": {"numpy": 1, "bad.c": 1, "bad.py": 1}},
    "2 of your 3 files are right. b.c is the fastest of them on xor: 2.00× slower than numpy.": {
        "xor": {"numpy": 1, "a.c": 4, "b.c": 2, "bad.c": 1}
    },
}


@pytest.mark.parametrize("answer", ANSWERS)
def test_the_report_opens_with_its_answer(report, answer):
    text = report(run_of(ANSWERS[answer], bad="wrong", odd="unsupported"))
    assert f"## Summary\n\n{answer}\n" in text
    assert not re.search(r"(?<![\d.,])0\.\d+×|1\.00×|nan|None\b(?! is| of)|accuracy", text)


def test_the_headline_is_not_won_on_workloads_that_few_ran():
    few = {"numpy": 8, "c-O0": 1}
    run = run_of({"xor": {"numpy": 8, "c-O0": 4, "c-O3": 1, "jax": 3, "torch": 5}, "or": few, "and": few})
    assert (
        findings.answer(analysed(run))
        == "c-O3 is the fastest on xor: 8.00× faster than numpy. c-O0 wins elsewhere."
    )


@pytest.mark.parametrize(
    ("times", "precision", "tone", "words"),
    [
        ([1] * 8, 0.02, "good", "at most 2% in every interval, and met that"),
        (
            [0.95, 1.05] * 4,
            0.02,
            "good",
            "spans 8.9% of that speed-up. This run aimed for at most 2% in every interval.",
        ),
        ([1.8, 2.2] * 4, 0.02, "doubtful", "faster or slower than numpy: c-O3 (on xor)"),
        ([1] * 3, None, "doubtful", "too few rounds to give any time an interval"),
    ],
)
def test_the_opening_is_amber_only_if_a_conclusion_is_in_doubt(report, times, precision, tone, words):
    run = run_of({"xor": {"numpy": 2, "c-O3": 1}}, len(times))
    run.rows[1].rounds, run.plan.precision = readings(times), precision
    text = report(run)
    assert words in text and "trust" not in text
    assert re.findall('<aside class="(.*)">', Path("run/report.html").read_text())[0] == tone


def test_how_sure_a_run_is_rests_only_on_the_intervals_that_it_shows():
    run = run_of({"xor": {"numpy": 2, "c-O3": 1, "python": 9}})
    run.rows[2].rounds, run.plan.precision = readings([8, 10] * 4), 0.02
    assert "at most 2% in every interval." in caveats.how_sure(analysed(run))
    run.rows[2].projected = True
    assert "at most 2% in every interval, and met that" in caveats.how_sure(analysed(run))


def test_the_headline_leaves_out_what_is_projected():
    run = run_of({"xor": {"numpy": 8, "c-O3": 1}, "or": {"numpy": 2, "c-O3": 1}})
    run.rows[1].projected = True
    assert "2.00× faster" in findings.answer(analysed(run)) and "8.00" not in findings.answer(analysed(run))


@pytest.mark.parametrize("peer", FRAMEWORKS)
def test_any_library_can_be_the_fastest_peer(report, peer):
    text = report(run_of({"xor": {"numpy": 8, "c-tuned": 1, "c-O3": 2, "mine.py": 2, peer: 3}}))
    assert f"c-tuned is 3.00× faster than the fastest peer ({peer})." in text
    assert f"3.00× faster than the fastest peer, {peer} " in text


def test_each_result_names_the_reference_that_judged_it(report):
    run = run_of({"xor": {"numpy": 2, "mine.c": 1}})
    run.rows[0].stand_in, run.rows[1].stand_in = "", "c-O3"
    text = report(run)
    assert re.search(r"\| mine.c \|.*\| c-O3 \|\n\| numpy \|.*\| the equations \|\n", text)
    assert "<td>c-O3</td>" in page_at("run/feedback/mine.c.html")


def test_a_printed_ratio_is_the_quotient_of_the_printed_times(report):
    run = run_of({"xor": {"numpy": 7, "c-O3": 3}})
    run.rows[0].rounds, run.rows[1].rounds = readings([7, 9, 6, 8] * 2), readings([3, 2, 2.5, 4] * 2)
    text = report(run)
    own, ratio = re.search(r"\| c-O3 \| 1 \| (\S+) s \| (\S+)× faster", text).groups()
    (baseline,) = re.findall(r"\| numpy \| 2 \| (\S+) s", text)
    assert float(ratio) == pytest.approx(float(baseline) / float(own), abs=0.015)


@pytest.mark.parametrize("projected", ["mine.c", "numpy"])
def test_what_rests_on_a_projected_time_is_marked(report, projected):
    run = run_of({"xor": {"numpy": 2, "mine.c": 1}})
    for row in run.rows:
        row.projected = row.impl == projected
    text = report(run)
    assert "it is 2.00× faster (projected) on xor." in text
    for page in (text, Path("run/table.md").read_text(), Path("run/feedback/mine.c.html").read_text()):
        assert "2.00× faster (projected)" in page and page.count("extrapolated from") == 1
    assert re.findall(r"\| (\S+) \| \d \| \S+ s \(projected\)", text) == [projected]


@pytest.mark.parametrize(
    ("name", "words"), [("run-v1", "fastest call counted"), ("run-v2", "short timed calls")]
)
def test_an_older_run_is_described_by_its_own_method(report, name, words):
    text = report(store.load(STORED / name))
    assert words in text and "geometric mean" not in text


def test_a_column_is_added_in_one_place(report, monkeypatch):
    measures = columns.measures
    monkeypatch.setattr(columns, "measures", lambda run, row: measures(run, row) | {"Type": row.dtype})
    page = report(run_of({"xor": {"numpy": 1}}))
    assert "| Type |" in page and "| float64 |" in page


def words_in(picture):
    return re.findall(r">([^<]+)</text>", picture.files["svg"].decode())


def test_charts_name_what_failed_and_mark_what_is_projected():
    times = {"numpy": 2, "c-O3": 1, "bad.c": 1}
    run = run_of({"xor": times, "width-sweep-16": times}, bad="wrong")
    for row in run.rows:
        row.projected = row.impl == "c-O3"
    results = columns.by_workload(analysed(run))
    pictures = [
        *figures.of_run(analysed(run), results).values(),
        post.chart(analysed(run), post.groups_of(analysed(run), results, {}), ""),
    ]
    assert len(pictures) == 4
    for words in (" ".join([*words_in(picture), picture.caption]) for picture in pictures):
        assert "bad.c" in words and "wrong" in words and "projected" in words


@pytest.mark.parametrize(("slowest", "tick"), [(4, "2×"), (900, "100×")])
def test_the_bars_of_all_workloads_share_one_axis(slowest, tick):
    run = run_of({"xor": {"numpy": slowest, "c-O3": 1}, "or": {"numpy": 2e-6, "c-O3": 1e-6}})
    analysis = analysed(run)
    bars = post.chart(analysis, post.groups_of(analysis, columns.by_workload(analysis), {}), "")
    assert words_in(bars).count(tick) == 2  # above and below
    ends = re.findall(r'<path d="M \S+ \S+ \nL (\S+) [^>]*fill: #0072b2', bars.files["svg"].decode())
    assert len(ends) == 2 and ends[0] == ends[1]  # c-O3 is the fastest on both


def test_the_time_lies_in_the_middle_of_the_rounds_drawn_beneath_it():
    run = run_of({"xor": {"numpy": 1, "c-O3": 1}})
    run.rows[0].rounds, run.rows[1].rounds = readings([2] * 4 + [1] * 4), readings([3, 4, 5, 6])
    rows = columns.by_workload(analysed(run))["xor"]
    figure, *_ = figures.times.__wrapped__(analysed(run), "xor", rows)
    ticks = [line.get_xdata() for line in figure.axes[0].lines if line.get_marker() == "|"]
    assert list(map(statistics.geometric_mean, ticks)) == pytest.approx(
        [row.seconds_per_sample for row in rows.values()]
    )


def test_own_files_come_first_and_a_reason_is_given_once(report):
    times = {"numpy": 2, "c-O3": 1, "good.c": 3, "bad.c": 1}
    text = report(run_of({"xor": times, "or": times}, bad="wrong"))
    assert text.index("## Your files") < text.index("## Each workload") < text.index("## The usual questions")
    assert text.count("the cause") == Path("run/feedback/bad.c.html").read_text().count("the cause") == 1
    links = set(re.findall(r"\]\((.*?)\)", text))
    assert {"feedback/good.c.html", "feedback/bad.c.html", "run.json", "results.csv"} <= links
    assert all(Path("run", link).is_file() for link in links)


def test_feedback_does_not_name_a_baseline_that_is_another_file(report):
    run = run_of({"xor": {"theirs.c": 2, "mine.c": 1}})
    run.plan.baseline = "theirs.c"
    report(run)
    page = Path("run/feedback/mine.c.html").read_text()
    assert "Against the baseline, it is 2.00× faster" in page and "theirs.c" not in page


def test_feedback_warns_of_no_other_files_build(report):
    run = run_of({"xor": {"c-O3": 3, "theirs.c": 2, "mine.c": 1}})
    run.plan.baseline = "c-O3"
    for impl, built in run.builds.items():
        built.compiler, built.language, built.flags = "gcc", "C", ["-Ofast"] * (impl == "theirs.c")
    report(run)
    assert "theirs.c was built with" in Path("run/report.html").read_text()
    assert "theirs.c" not in Path("run/feedback/mine.c.html").read_text()


@needs("cc")
@pytest.mark.slow
def test_the_line_to_copy_reproduces_the_run(monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "run-v2", "run"))
    succeeds("report", ".")
    (line,) = re.findall('<pre class="command">mlpbench (.*)</pre>', page_at("report.html"))
    assert "Against the original run" in succeeds(*line.split())


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Every built-in on several workloads, with wide intervals, long flags and hostile names."""
    times = dict.fromkeys([*BUILT_IN, "a-student-with-a-very-long-name/attempt_2/net.c", "bad.c"], 1e-4)
    run = run_of(dict.fromkeys(catalogue.STANDARD[:3], times | {HOSTILE: 1e-6}), bad="wrong")
    for row in run.rows:
        if row.status == "wrong":
            row.failure.stored_words, row.failure.details = f"@{HOSTILE}\n# heading", f"</pre>{HOSTILE}"
        elif row.impl not in ("numpy", HOSTILE):
            row.rounds = readings([7e-5, 1.4e-4] * 4)
    run.builds["c-O3"].compiler, run.builds["c-O3"].flags = "cc", ["-I/a/long/path" * 12] * 4
    succeeds("report", folder := saved(run, tmp_path_factory.mktemp("crowded") / "run"))
    return folder


def test_names_stay_text_in_csv_and_markdown(crowded):
    with (crowded / "results.csv").open() as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert f"'{HOSTILE}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]
    for name in ("report.md", "table.md"):
        text = (crowded / name).read_text()
        shown = MarkdownIt().enable(["table", "strikethrough"]).render(text)
        assert f"<td>{html.escape(HOSTILE, quote=False)}</td>" in shown
        assert not re.search(r'<img src=x|href="b"|<em>|<h1>heading', shown)
        assert not re.search(r"(?<!\\)\$", text)  # some sites read formulas


def test_names_stay_text_in_pages_and_charts(crowded):
    for page in (crowded / "report.html", *crowded.glob("feedback/*"), *crowded.glob("figures/*.svg")):
        assert "<img src=x" not in page.read_text()
    assert "$x^$ *b*.c" in (crowded / "figures/bars.svg").read_text()


def alone(file, **options):
    """A copy with nothing beside it."""
    url = Path(shutil.copy(file, ".")).absolute().as_uri()
    return opened(url, url, **options)


CUT_TABLES = "[...document.querySelectorAll('.scroll')].filter(box => box.scrollWidth > box.clientWidth)"
HINTED_TABLES = """[...document.querySelectorAll('.scroll')].filter(
    box => parseFloat(getComputedStyle(box, '::before').height) > 0
)"""


@needs("chromium")
@pytest.mark.slow
def test_on_a_desktop_the_answer_comes_first_and_nothing_is_cut_off(crowded):
    with alone(crowded / "report.html") as (page, troubles):
        assert f"{HOSTILE} is the fastest of them" in page.locator(".lead").inner_text()
        assert all(page.locator(part).first.bounding_box()["y"] < 400 for part in ("figure", "aside"))
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
        assert page.evaluate(f"{CUT_TABLES}.map(box => box.innerText)") == []
        assert page.evaluate(f"{HINTED_TABLES}.length") == 0

        page.get_by_role("link", name="Environment").click()
        assert abs(page.get_by_role("heading", name="Environment").bounding_box()["y"]) < 100

        def paper(scheme):
            page.emulate_media(color_scheme=scheme)
            colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
            return int(re.search(r"\d+", colour)[0])

        assert paper("dark") < 50 < 200 < paper("light")
        assert troubles == []
    for file in crowded.glob("feedback/a-student*"):
        with alone(file) as (page, troubles):
            assert page.evaluate(f"{CUT_TABLES}.length") == 0 and troubles == []


@needs("chromium")
def test_on_a_phone_tables_say_that_they_scroll_and_pictures_enlarge(crowded):
    with alone(crowded / "report.html", width=390) as (page, troubles):
        page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
        page.screenshot()  # the hints come with the first frame that is drawn
        assert page.evaluate(f"{HINTED_TABLES}.length") == page.evaluate(f"{CUT_TABLES}.length") > 0
        name, figure = page.locator("td").nth(0), page.locator("td").nth(1)
        before = name.bounding_box()["x"], figure.bounding_box()["x"]
        page.evaluate(f"{CUT_TABLES}[0].scrollLeft = 100")
        assert (name.bounding_box()["x"], figure.bounding_box()["x"]) == (before[0], before[1] - 100)

        overview, picture = page.locator("figure img").all()[:2]
        assert overview.evaluate("image => image.currentSrc != image.src")  # one that is drawn for a phone
        assert picture.bounding_box()["width"] < 390
        picture.click()
        assert picture.bounding_box()["width"] > 2 * 390
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert troubles == []


def test_a_name_or_a_time_is_kept_on_one_line():
    page = typeset('<p title="a-b">On mnist-batch, c-O3 takes 4.87 µs with -O3.</p><pre>a-b</pre>')
    assert re.findall('<span class="word">(.*?)</span>', page) == ["mnist-batch,", "c-O3", "4.87 µs"]
