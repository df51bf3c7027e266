"""Runs in asv's history, and asv's own commands on the suites."""

import functools
import importlib.util
import io
import json
import math
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from browser import opened
from PIL import Image

from mlpbench.record import history, site
from mlpbench.record.schema import Contender, Origin
from mlpbench.runs import contenders, environment, origins, planning
from mlpbench.toolchains import languages
from mlpbench.workloads import catalogue
from support import (
    ROOT,
    STORED,
    commit,
    edited,
    git,
    invented_run,
    needs,
    readings,
    shell,
    starter,
    succeeds,
    tiny,
)

pytestmark = needs("git")


@pytest.fixture
def repository(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("npm_config_offline", "true")  # so that publishing fetches nothing
    git("init")
    shutil.copy(ROOT / "asv.conf.json", ".")
    Path(".gitignore").write_text("results\n")


def filed(run, compiler="gcc 12"):
    """As if each contender were a file of the commit."""
    origin = Origin(files={".gitignore": git("rev-parse", "HEAD:.gitignore").strip()}, compiler=compiler)
    run.origins = {contender.name: origin for contender in run.plan.impls}
    return history.file_run(run, origins.commit("HEAD"))


def asv(*arguments):
    return shell(sys.executable, "-m", "asv", *arguments)


def on_site(name):
    return json.loads(Path("results/site", name).read_text())


def published(prefix):
    """The description of a benchmark, and each line that the site draws for it."""
    index = on_site("index.json")
    (name,) = [name for name in index["benchmarks"] if name.startswith(prefix)]
    files = [
        file for file in Path("results/site/graphs").rglob(f"{name}.json") if "summary" not in file.parts
    ]
    return index["benchmarks"][name], [
        [values for _, values in json.loads(file.read_text())] for file in files
    ]


def test_commits_and_environments_form_one_line_that_shows_a_slowdown(repository):
    for python, times in (("3.11.1", {"c-O3": 1e-6}), ("3.11.9", {"c-O3": 5e-6, "numpy": 1e-4})):
        commit()
        run = invented_run({"xor": times})
        run.environment.python = python
        assert filed(run).folder == Path("results/asv")

    asv("publish")
    benchmark, lines = published("training.xor.")
    assert (benchmark["pretty_name"], benchmark["unit"]) == ("xor: training time per sample", "seconds")
    assert benchmark["params"] == [["'c-O3'", "'numpy'"]]
    ((before, after),) = lines
    assert before == [pytest.approx(1e-6, rel=0.003), None]
    assert after == pytest.approx([5e-6, 1e-4], rel=0.003)
    assert published("memory.xor.")[0]["unit"] == "bytes"


def test_unlike_work_never_shares_a_graph(repository):
    commit()
    for batch_size in (1, 2):
        run = invented_run({"xor": {"numpy": 1}})
        run.plan.workloads = [catalogue.find_one("xor").changed(training={"batch_size": batch_size})]
        filed(run)
    names = json.loads(Path("results/asv/benchmarks.json").read_text())
    assert len([name for name in names if name.startswith("training.")]) == 2


def stored_times():
    (file,) = Path("results/asv").glob("*/*-clean-*.json")
    values, (parameters,), *_ = json.loads(file.read_text())["results"]["training.xor.time_per_sample"]
    return dict(zip((name.strip("'") for name in parameters), values, strict=True))


def test_a_fault_is_filed_as_failed_and_a_refusal_as_skipped(repository):
    commit()
    filed(invented_run({"xor": {"numpy": 1, "c-O3": 2, "jax": 3}}))
    again = invented_run({"xor": {"c-O3": 2, "jax": 3, "torch": 4}})
    for row, status in zip(again.rows, ("wrong", "unavailable", "unsupported"), strict=True):
        row.status = status
    filed(again)
    times = stored_times()
    assert times.pop("c-O3") is None
    assert times == pytest.approx({"numpy": 1, "jax": 3, "torch": math.nan}, rel=0.01, nan_ok=True)


def test_the_history_has_the_time_that_the_report_has(repository):
    commit()
    run = invented_run({"xor": {"numpy": 1}})
    run.rows[0].rounds = readings([1, 1, 1, 16])
    filed(run)
    filed(invented_run({"xor": {"c-O3": 1}}))  # which writes the file again
    assert stored_times()["numpy"] == pytest.approx(2)


def test_another_compiler_numpy_or_python_starts_a_line_and_replaces_nothing(repository):
    commit()
    for seconds, (compiler, numpy, python) in enumerate(
        [
            ("cc (Debian) 12", "2.0.0", "CPython 3.11.1"),
            ("gcc (Debian) 12", "2.0.0", "CPython 3.11.1"),  # the same one, by its other name
            ("clang version 14", "2.0.0", "CPython 3.11.1"),
            ("clang version 14", "2.1.0", "CPython 3.11.1"),
            ("clang version 14", "2.1.0", "CPython 3.12.1"),
        ],
        1,
    ):
        run = invented_run({"xor": {"c-O3": seconds}})
        run.environment.packages["numpy"], run.environment.python = numpy, python
        filed(run, compiler)
    stored = [json.loads(file.read_text()) for file in Path("results/asv").glob("*/*-clean-*.json")]
    assert {
        round(each["results"]["training.xor.time_per_sample"][0][0]): tuple(
            each["params"][key] for key in ("compiler", "numpy", "python")
        )
        for each in stored
    } == {
        2: ("gcc-Debian-12", "2.0.0", "3.11"),
        3: ("clang-version-14", "2.0.0", "3.11"),
        4: ("clang-version-14", "2.1.0", "3.11"),
        5: ("clang-version-14", "2.1.0", "3.12"),
    }


def test_another_method_of_timing_starts_a_line(repository):
    commit()
    for method in ("turns", "whole passes"):
        run = invented_run({"xor": {"numpy": 1}})
        run.plan.method = method
        filed(run)
    asv("publish")
    assert on_site("index.json")["params"]["method"] == ["turns", "whole-passes"]
    assert len(published("training.xor.")[1]) == 2


def test_a_framework_is_the_compiler_of_the_code_that_uses_it(monkeypatch):
    installed = {"torch": ["torch"], "sklearn": ["scikit-learn"]}
    monkeypatch.setattr(history.metadata, "packages_distributions", lambda: installed)
    monkeypatch.setattr(history.metadata, "version", lambda _: "1.2")
    Path("mine.py").write_text("from helper import Implementation")
    Path("helper.py").write_text("from torch.nn import Linear")
    found = {name: history.compiler_of(languages.find(name)) for name in ("sklearn", "mine.py", "numpy")}
    usual = languages.find("c-O3").version
    assert found == {"sklearn": "scikit-learn 1.2", "mine.py": "torch 1.2", "numpy": usual}
    of_a_commit = Contender(name="torch", source="torch", built_ins="sources/impls")
    assert history.compiler_of(contenders.recipe_of(of_a_commit)) == "torch 1.2"


def trees(*impls, dirty=False):
    """Where a run of these files and built-ins is filed."""
    run = invented_run({"xor": dict.fromkeys(impls, 1)})
    for number, impl in enumerate(impls):
        if impl.endswith(".py"):
            copy = Path("results/run/sources", str(number), Path(impl).name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(impl, copy)
            run.plan.impls[number] = Contender(
                name=impl, source=str(copy.relative_to("results/run")), is_file=True
            )
    run.origins = origins.of(run.plan, Path("results/run"))
    return list(history.file_run(run, origins.commit("HEAD", dirty)).trees.values())


def test_only_the_code_of_a_commit_is_filed_as_its_own(repository, tmp_path_factory):
    starter("mine.py")
    commit()
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    stranger, namesake = starter(elsewhere / "other.py"), elsewhere / "mine.py"
    namesake.write_text("# another program")
    assert trees("mine.py", "numpy", str(stranger), str(namesake)) == ["clean", "clean", None, "dirty"]
    assert list(stored_times()) == ["mine.py", "numpy"]
    assert trees("mine.py", "numpy", dirty=True) == ["dirty", "dirty"]


def test_a_file_of_a_submodule_belongs_to_the_commit(repository, tmp_path_factory):
    inner = starter(tmp_path_factory.mktemp("inner") / "mine.py").parent
    for step in (["init"], ["add", "."], ["commit", "-m", "all"]):
        git(*step, cwd=inner)
    git("-c", "protocol.file.allow=always", "submodule", "add", inner, "inner")
    commit()
    assert trees("inner/mine.py") == ["clean"]


def copy_the_built_ins():
    """Makes the repository one of mlpbench's own, of which the tests run another copy."""
    shutil.copytree(ROOT / "impls", "impls", ignore=shutil.ignore_patterns("__pycache__"))
    Path("src/mlpbench").mkdir(parents=True)
    Path("src/mlpbench/__init__.py").touch()


def edit(path, *changes):
    Path(path).write_text(edited(Path(path).read_text(), *changes))


def test_an_installed_copy_stands_for_a_commit_only_while_it_is_the_same(repository):
    copy_the_built_ins()
    commit()
    assert trees("numpy") == ["clean"]
    edit("impls/numpy/__init__.py", "import numpy as np\n", "import numpy as np  # changed\n")
    commit()
    assert trees("numpy") == ["dirty"]


def test_a_rough_run_leaves_a_careful_point_and_says_so(repository):
    commit()
    filed(invented_run({"xor": {"numpy": 1}}, rounds=20))
    rough = filed(invented_run({"xor": {"numpy": 2}}, rounds=4))
    assert (rough.kept, rough.replaced, stored_times()["numpy"]) == (1, 0, pytest.approx(1, rel=0.01))
    careful = filed(invented_run({"xor": {"numpy": 3}}, rounds=18))
    assert (careful.kept, careful.replaced, stored_times()["numpy"]) == (0, 1, pytest.approx(3, rel=0.01))


def test_a_fall_in_accuracy_is_a_regression_and_a_rise_is_not(repository):
    for accuracies in ((0.9, 0.5), (0.5, 0.9)):
        commit()
        run = invented_run({"xor": {"falls": 1, "rises": 1}})
        for row, accuracy in zip(run.rows, accuracies, strict=True):
            row.accuracy, row.checked_samples = accuracy, run.data["xor"].samples
        filed(run)
    asv("publish")
    assert [each[0] for each in on_site("regressions.json")["regressions"]] == [
        "quality.xor.track_error('falls')"
    ]


def test_a_few_pages_of_memory_are_no_regression(repository):
    for sizes in ((8192, 2**20), (16384, 2**23)):
        commit()
        run = invented_run({"xor": {"steady": 1, "grows": 1}})
        for row, size in zip(run.rows, sizes, strict=True):
            row.memory_bytes = size
        filed(run)
    asv("publish")
    assert [each[0] for each in on_site("regressions.json")["regressions"]] == [
        "memory.xor.track_peak('grows')"
    ]
    feed = Path("results/site/regressions.xml").read_text()
    assert "grows" in feed and "steady" not in feed


def test_runs_made_on_a_branch_outlive_its_merge(repository):
    commit()
    filed(invented_run({"xor": {"numpy": 1}}))
    git("switch", "--create", "side")
    commit()
    filed(invented_run({"xor": {"numpy": 2}}))
    git("switch", "-")
    git("merge", "--no-ff", "--no-edit", "side")
    asv("publish")
    assert published("training.xor.")[1] == [[pytest.approx([1], rel=0.01), pytest.approx([2], rel=0.01)]]


@pytest.mark.parametrize("index_was_replaced", [False, True])
def test_results_of_the_first_release_still_show(repository, index_was_replaced):
    folder = Path(shutil.copytree(STORED / "asv-v1", "results/asv"))
    accuracies = []
    for file in sorted(folder.glob("*/*-clean.json")):
        stored = json.loads(file.read_text()) | {"commit_hash": commit()}
        file.rename(file := file.with_name(f"{stored['commit_hash'][:8]}-clean.json"))
        file.write_text(json.dumps(stored))
        accuracies.append(stored["results"]["quality.mnist_batch.track_accuracy"][0][0])
    names = set(json.loads((folder / "benchmarks.json").read_text())) - {"version"}
    if index_was_replaced:  # as that release's `asv run` did
        (folder / "benchmarks.json").write_text('{"version": 2}')
    commit()
    run = invented_run({"xor": {"c-O3": 1}})
    run.environment.cpu, run.environment.cores = "AMD EPYC (family 25, model 17)", 2
    filed(run)

    asv("publish")
    assert names < set(on_site("index.json")["benchmarks"])
    benchmark, lines = published("training.xor.")
    assert "'fast.c'" in benchmark["params"][0]
    assert sorted(map(len, lines)) == [1, 2]  # the old points do not know their compiler
    assert all(point[benchmark["params"][0].index("'c-O3'")] for line in lines for point in line)
    _, (errors,) = published("quality.mnist_batch.track_error")
    assert [1 - point[0] for point in errors] == pytest.approx(accuracies)


def test_what_asv_itself_once_stored_still_shows(repository):
    head = commit()
    filed(invented_run({"xor": {"numpy": 1}}))
    (file,) = Path("results/asv").glob("*/*-clean-*.json")
    stored = json.loads(file.read_text()) | {"env_name": "virtualenv-py3.11"}
    stored["params"] = {"machine": stored["params"]["machine"], "python": "3.11", "ram": "8GB"}
    file.with_name(f"{head[:8]}-virtualenv-py3.11.json").write_text(json.dumps(stored))
    asv("publish")
    assert len(published("training.xor.")[1]) == 2
    assert on_site("index.json")["params"]["tree"] == [None, "clean"]


def test_publishing_an_empty_history_says_how_to_fill_it(repository):
    commit()
    with pytest.raises(AssertionError, match=r"holds no results yet\.\s+`mlpbench\s+run`"):
        asv("publish")


@pytest.mark.parametrize(
    ("npm", "reason"),
    [
        (None, "npm is not installed"),
        ("echo no network >&2; exit 1", "no network"),
        ("echo other > jquery-3.3.1.tgz", "another jquery-3.3.1.tgz"),
    ],
)
def test_without_its_scripts_the_site_keeps_its_links_and_says_so(tmp_path, monkeypatch, npm, reason):
    pages = Path(importlib.util.find_spec("asv").origin).with_name("www")
    folder = Path(shutil.copytree(pages, "site"))
    (folder / "index.json").write_text('{"benchmarks": {}}')
    (folder / "regressions.json").write_text('{"regressions": []}')
    (folder / "regressions.xml").write_text("<feed/>")
    if npm:
        Path("npm").write_text(f"#!/bin/sh\n{npm}\n")
        Path("npm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("MLPBENCH_CACHE", "cache")

    message = site.finish(folder)
    assert "needs the web" in message and reason in message
    links = [site.LINK_TO_THE_WEB.findall((each / "index.html").read_text()) for each in (folder, pages)]
    assert links[0] == links[1] != []
    assert not Path("cache").exists()
    for name, changes in site.CHANGES.items():
        assert changes.keys() & site.COMMIT_LINKS or all(
            (pages / name).read_text().count(piece) == 1 for piece in changes
        )


@pytest.fixture
def served():
    handler = functools.partial(SimpleHTTPRequestHandler, directory=Path("results/site").absolute())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


# The heights of the points that flot draws, for each line, as shares of the graph's height.
HEIGHTS = """() => {
    const plot = $('#main-graph').data('plot');
    const height = point => 1 - plot.getAxes().yaxis.p2c(point[1]) / plot.height();
    return plot?.getData().length && plot.getData().map(line => line.data.map(height));
}"""


@pytest.fixture
def own_npm_settings():
    """Asked for before `repository`, which hides the home folder that may hold them."""
    return dict(os.environ)


@pytest.mark.slow
@needs("chromium", "npm")
def test_two_commits_give_a_graph_with_lines_without_the_web(own_npm_settings, repository, served):
    for slowdown in (1, 2):
        commit()
        filed(invented_run({"xor": {f"{power}.c": slowdown * 3 * 10.0**-power for power in range(1, 10)}}))
    assert "without the web" in " ".join(
        shell(sys.executable, "-m", "asv", "publish", env=own_npm_settings).split()
    )
    assert "without the web" in " ".join(asv("publish").split())  # from the cache, since npm is offline

    with opened(served, served) as (page, troubles):
        page.locator("a[href^='#training.xor'] canvas").last.click()
        lines = page.wait_for_function(HEIGHTS).json_value()
        assert [len(line) for line in lines] == [2] * 9
        assert [after - before for before, after in lines] == pytest.approx([math.log10(2) / 9] * 9, rel=0.02)
        assert page.get_by_text("1 ms", exact=True).is_visible()

        page.locator("#log-scale").click()
        page.get_by_text("1 ms", exact=True).wait_for(state="hidden")
        assert page.evaluate(HEIGHTS)[-1][0] < 0.001

        for screen in ("Benchmark list", "Regressions"):
            page.get_by_role("link", name=screen).click()
            page.get_by_role("link", name="'9.c'").first.wait_for()
            assert page.locator("td a:not([href]):visible").count()  # a commit has no page to lead to
            assert not page.locator("td a[href^='#']:not([href*='xor']):visible").count()
        assert troubles == []


# Whether a thumbnail has any colour in it. Its frame is grey.
IS_DRAWN = """() => {
    const canvas = document.querySelector('.benchmark-plot canvas');
    const pixels = canvas?.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data ?? [];
    return pixels.some((red, at) => at % 4 == 0 && Math.abs(red - pixels[at + 2]) > 50);
}"""


@pytest.mark.slow
@needs("chromium", "npm")
def test_one_commit_shows_on_a_phone_in_the_dark(own_npm_settings, repository, served):
    commit()
    filed(invented_run({"xor": {"numpy": 1}}))
    shell(sys.executable, "-m", "asv", "publish", env=own_npm_settings)
    with opened(served, served, width=390, is_mobile=True, color_scheme="dark") as (page, troubles):
        page.wait_for_function(IS_DRAWN)
        assert max(Image.open(io.BytesIO(page.screenshot())).convert("RGB").getpixel((2, 700))) < 50
        page.locator("a[href^='#training.xor'] canvas").last.click()
        page.wait_for_function(HEIGHTS)
        assert page.locator("#main-graph").bounding_box()["width"] > 300
        assert page.evaluate("document.documentElement.scrollWidth") == 390 and troubles == []


def failing_asv(*arguments):
    done = subprocess.run([sys.executable, "-m", "asv", *arguments], capture_output=True, text=True)
    assert done.returncode, done.stdout
    return " ".join((done.stdout + done.stderr).split())


def set_up_as_the_docs_say(**settings):
    (text,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/history.md").read_text(), re.DOTALL)
    Path("asv.conf.json").write_text(json.dumps(json.loads(text) | {"mlpbench": settings}))


# Only on the whole work, so that the check's small cases stay quick.
PAUSE = "visits = np", "__import__('time').sleep(0.05 * (len(x) == 300)); visits = np"
TIME = r"training\.tiny.*"


@pytest.mark.slow
def test_runs_and_asvs_commands_make_one_history_of_a_users_file(repository):
    set_up_as_the_docs_say(impl=["mine.py"], workload=[str(tiny())])
    starter("mine.py")
    commit()
    succeeds("run", "--impl", "mine.py", "--no-built-ins", "--workload", tiny(), "--rounds", 1)
    elsewhere = invented_run({"lecun-300": {"numpy": 1}})
    elsewhere.environment = environment.describe()
    filed(elsewhere, history.compiler_of(languages.find("numpy")))
    commit()
    starter("mine.py", *PAUSE)
    slow = commit()
    commit()
    starter("mine.py", "visits = np", "raise SystemExit; visits = np")  # not committed, so not timed

    assert f"regression found: {slow[:8]}" in asv("find", "HEAD~3..HEAD", TIME, "--show-stderr")
    asv("run", "HEAD~3^!", "--quick")
    assert re.search(r"\| \+ .*time_per_sample\('mine.py'\) ", asv("compare", "HEAD~3", "HEAD", "--no-stats"))
    assert "failed" not in asv("show", "HEAD")
    assert "time.sleep" in asv("profile", TIME)

    asv("publish")
    index = on_site("index.json")
    assert len(index["graph_param_list"]) == len(index["machines"]) == 1
    benchmark, (line,) = published("training.tiny")
    mine, numpy = map(benchmark["params"][0].index, ("'mine.py'", "'numpy'"))
    assert line[-1][mine] >= 0.9 * 0.05 / 600  # a sleep sets a floor, however busy the machine is
    assert len(line) == 4 and line[0][numpy]  # `asv run` left the point that it does not know
    assert published("training.lecun_300")[0]["pretty_name"].startswith("lecun-300 on ")


@pytest.mark.slow
def test_asv_refuses_a_wrong_built_in_of_a_commit(repository):
    copy_the_built_ins()
    commit()
    edit("impls/numpy/__init__.py", "from scipy.special import expit", "from numpy import tanh as expit")
    commit()
    output = failing_asv("continuous", "HEAD~1", "HEAD", "--bench", r"training\.xor.*numpy", "--quick")
    assert "numpy: wrong" in output and "PERFORMANCE" not in output
    marked = re.findall(r"\| ! .*\('(.*)'\)", asv("compare", "HEAD~1", "HEAD"))
    assert marked == ["numpy"] and "failed" not in asv("show", "HEAD~1")


@pytest.mark.slow
def test_asv_refuses_code_that_goes_wrong_only_while_it_is_timed(repository):
    set_up_as_the_docs_say(impl=["mine.py"], workload=[str(tiny())])
    commit()
    only_under_asv = "epochs -= 'benchmark.py' in __import__('sys').argv[0]; visits = np"
    starter("mine.py", "visits = np", only_under_asv)
    commit()
    assert "on the real work" in failing_asv("run", "ALL", "--bench", TIME, "--quick")
    assert "n/a" in asv("show", "HEAD~1")  # which does not have the file


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "reason"), [({"impls": []}, "impls"), ({"impl": ["absent.c"]}, "no such file: absent.c")]
)
def test_asv_names_a_mistake_in_the_settings(repository, settings, reason):
    set_up_as_the_docs_say(**settings)
    commit()
    output = failing_asv("check")
    assert '"mlpbench" in asv.conf.json' in output and reason in output


@pytest.mark.slow
def test_asvs_commands_judge_by_their_own_times_and_leave_a_runs_point(repository):
    set_up_as_the_docs_say(impl=["numpy"], workload=[str(tiny())])
    commit()
    run = invented_run({"xor": {"numpy": 1000}})  # far slower than any real time
    run.environment = environment.describe()
    work = catalogue.work_of(catalogue.find_one("tiny.toml"))
    run.plan.workloads, run.data = [work.workload], {"tiny": planning.data_facts(work)}
    run.rows[0].workload = "tiny"
    filed(run, history.compiler_of(languages.find("numpy")))
    (file,) = Path("results/asv").glob("*/*-clean-*.json")
    commit()

    def time():
        (found,) = [each for name, each in json.loads(file.read_text())["results"].items() if "time_" in name]
        return found

    before = time()
    output = asv("continuous", "HEAD~1", "HEAD", "--bench", TIME, "--factor", 1000)
    assert "NOT SIGNIFICANTLY CHANGED" in output
    assert time()[3] != before[3]  # when it was started: so this is the file that asv wrote to
    assert (time()[0], time()[-1]) == (before[0], before[-1])  # the value, and its rounds
