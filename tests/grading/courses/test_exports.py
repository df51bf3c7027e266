"""Who the students are, and what they handed in. Nothing here is linked or run."""

import io
import tarfile
import zipfile
from pathlib import Path

import pytest
from handed_in import DRIVER, HELPER, NET, SCRIPT, asking_the_compiler, outcome, written, zipped

from mlpbench.errors import InputError
from mlpbench.grading.courses import archives, exports
from support import needs

pytestmark = needs("cc", "c++", "nm")


@pytest.fixture(scope="module", autouse=True)
def pool():
    with asking_the_compiler() as pool:
        yield pool


def tarred(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


@pytest.fixture(params=["folder", "zip", "zipped folder"])
def exported(request):
    def export(files):
        if request.param == "folder":
            return written(files)
        wrapper = "class/" if request.param == "zipped folder" else ""
        Path("class.zip").write_bytes(zipped({wrapper + name: text for name, text in files.items()}))
        return Path("class.zip")

    return export


def rows(path):
    """Each student's name, id and lateness, with the files used or the reason for none."""
    with exports.opened(path, Path("out"), False) as export:
        found = {(each.name, each.id, each.is_late): outcome(each) for each in export.students}
    return {
        key: value if isinstance(value, str) else list(value.sources.files) for key, value in found.items()
    }


def test_moodle(exported):
    export = {
        "Student A_101_assignsubmission_file/net.c": NET,
        "Student A_101_assignsubmission_file/plot.py": SCRIPT,
        "Student A_101_assignsubmission_onlinetext/onlinetext.html": "Hello",
        "Student A_102_assignsubmission_file_/work.zip": zipped({"a/net.c": NET, "__MACOSX/a/._net.c": NET}),
        "Stüdent B_103_assignsubmission_file_my_net.c": NET,
        "Student C_104_assignsubmission_file/report.pdf": "%PDF",
        "Student D_105_assignsubmission_file/": "",
        "Group 1_assignsubmission_file/net.c": NET,
    }
    assert rows(exported(export)) == {
        ("Student A", "101", None): ["net.c"],
        ("Student A", "102", None): ["work/a/net.c"],
        ("Stüdent B", "103", None): ["my_net.c"],
        ("Student C", "104", None): "no source code of a network was handed in, only report.pdf",
        ("Student D", "105", None): "no file was handed in",
        ("Group 1", "", None): ["net.c"],
    }


def test_canvas(exported):
    export = {
        "studenta_11_500_net-1.c": f'#include "kernels.h"\n{NET}',
        "studenta_11_501_kernels-2.h": "",
        "studenta_11_502_kernels-1.c": HELPER,
        "studentb_LATE_12_503_net_2_3_final.c": NET,
        "studentc_13_504_work-1.zip": zipped({"inner.tar.gz": tarred({"./net.c": NET})}),
        "studentd_14_text.html": "I was ill",
        "studente_15_505_net.c": f'#include "layer-1.h"\n{NET}',
        "studente_15_506_layer-1.h": "",
        "LATE_anon_x7Yz_507_net.c": NET,
    }
    assert rows(exported(export)) == {
        ("studenta", "11", False): ["net.c", "kernels.h", "kernels.c"],
        ("studentb", "12", True): ["net_2_3_final.c"],
        ("studentc", "13", False): ["work-1/inner/net.c"],
        ("studentd", "14", False): "no source code of a network was handed in, only text.html",
        ("studente", "15", False): ["net.c", "layer-1.h"],
        ("anon_x7Yz", "anon_x7Yz", True): ["net.c"],
    }


def test_a_later_upload_to_canvas_replaces_an_earlier():
    export = {"studenta_11_900_net.c": NET, "studenta_11_1000_net-1.c": f"{NET}// later"}
    with exports.opened(written(export), Path("out"), False) as opened:
        assert outcome(opened.students[0]).sources.files == {"net.c": f"{NET}// later".encode()}


@pytest.mark.parametrize(
    ("names", "students"),
    [
        (["lab_1_830_70_net.c", "lab_2_831_71_net.c"], ["lab_1 830", "lab_2 831"]),
        (["lab_12_LATE_830_70_net.c", "lab_13_831_71_2_net.c"], ["lab_12 830", "lab_13 831"]),
        (["studenta_830_7000_2026_net.c", "studentb_831_7001_net.c"], ["studenta 830", "studentb 831"]),
        (["studenta_8300_70000_123456_net.c"], ["studenta 8300"]),
        (["studenta_11_7000_01_net.c"], ["studenta 11"]),
    ],
)
def test_a_number_in_a_canvas_name_is_told_from_the_ids(names, students):
    assert [f"{name} {number}" for name, number, _ in rows(written(dict.fromkeys(names, NET)))] == students


def test_the_uuid_that_canvas_adds_is_taken_off():
    uuid = "0a1b2c3d-1111-4222-8333-444455556666"
    export = {
        f"studenta_11_500_net-{uuid}.c": f'#include "tile-2.h"\n{NET}',
        f"studenta_11_501_tile-2-{uuid}.h": "",
    }
    assert list(rows(written(export)).values()) == [["net.c", "tile-2.h"]]


def test_blackboard(exported):
    export = {
        ".NET_2_a_one_attempt_2026-01-09-08-00-00_old.c": NET,
        ".NET_2_a_one_attempt_2026-01-09-08-00-00_kernels.c": HELPER,
        ".NET_2_a_one_attempt_2026-01-10-07-00-00.txt": "Name: Student A (a_one)\r\nAssignment: .NET_2\r\n",
        ".NET_2_a_one_attempt_2026-01-10-07-00-00_my_net.c": NET,
        ".NET_2_b_one_attempt_2026-01-09-08-00-00_work.zip": zipped({"net.c": NET}),
        ".NET_2_33_attempt_2026-01-09-08-00-00.txt": "Name: Student C (33)\n",
    }
    assert rows(exported(export)) == {
        ("a_one", "a_one", None): ["my_net.c"],
        ("b_one", "b_one", None): ["work/net.c"],
        ("33", "33", None): "no file was handed in",
    }


def test_blackboards_receipt_tells_the_username_from_the_title():
    export = {"Lab_a_one_attempt_2026-01-10-07-00-00.txt": "Name: Student (Al) A (a_one)\n"}
    assert list(rows(written(export))) == [("a_one", "a_one", None)]


def test_a_moodle_name_may_start_with_a_dot(exported):
    export = {
        ". A_1_assignsubmission_file/net.c": NET,
        ". A_1_assignsubmission_file/.hidden.c": NET,
        "._. A_1_assignsubmission_file": "left by macOS",
        ".B_2_assignsubmission_file_net.c": NET,
    }
    assert rows(exported(export)) == {(". A", "1", None): ["net.c"], (".B", "2", None): ["net.c"]}


@pytest.mark.parametrize(
    "teams",
    [
        {"Red-Student A": "Red", "Red-Student B-C": "Red", "Blue-Student D": ""},
        {"Lab-1-Student A": "Lab-1", "Lab-1-Student B": "Lab-1", "Lab-2-Student C": "", "Lab-3-D": ""},
        {"Student-A One": "", "Student-A Two": "", "Student B": ""},
    ],
)
def test_the_members_of_a_group_in_an_older_moodle_are_one_team(teams):
    export = {f"{name}_{number}_assignsubmission_file_/net.c": NET for number, name in enumerate(teams)}
    with exports.opened(written(export), Path("out"), False) as opened:
        assert {student.name: student.team for student in opened.students} == teams


def test_gradescope(exported):
    metadata = """---
submission_7:
  :submitters:
  - {":name": Student A, ":sid": '007', ":email": a@example.org}
  - :name: Student B
    :sid:
    :email: b@example.org
  :created_at: 2026-03-01 10:00:00.000000000 Z
submission_8:
  :submitters:
  - :name: Student C
    :sid: 0123
"""
    assert rows(exported({"submission_metadata.yml": metadata, "submission_7/net.c": NET})) == {
        ("Student A", "007", None): ["net.c"],
        ("Student B", "", None): ["net.c"],
        ("Student C", "0123", None): "no file was handed in",
    }


def test_a_folder_or_a_file_each(exported):
    export = {
        "README.md": "",
        "Student A/.git/old.c": NET,
        "Student A/src/net.c": f'#include "../include/mlp.h"\n#include <tiles.h>\n{NET}',
        "Student A/include/mlp.h": "changed",
        "Student A/include/tiles.h": "",
        "Student B.zip": zipped({"net.c": NET}),
        "Student C.c": f'#include "Student C.h"\n{NET}',
        "Student C.h": "",
        "Student D.pdf": "",
        "Student E.rar": "",
        "Student F.zip": b"PK, and then nothing",
    }
    assert {name: files for (name, *_), files in rows(exported(export)).items()} == {
        "Student A": ["src/net.c", "include/mlp.h", "src/tiles.h", "src/mlp.h"],
        "Student B": ["Student B/net.c"],
        "Student C": ["Student C.c", "Student C.h"],
        "Student D": "no source code of a network was handed in, only Student D.pdf",
        "Student E": (
            "no source code of a network was handed in, only Student E.rar. "
            "Only zip and tar archives are opened"
        ),
        "Student F": "Student F.zip cannot be opened: File is not a zip file",
    }


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"net.c": NET, "kernels.c": HELPER, "report.pdf": ""}, ["class"]),
        ({"src/net.c": NET, "tests/main.c": DRIVER}, ["class"]),
        ({"impl.toml": "", "a.c": NET, "b.c": NET}, ["class"]),
        ({"Student A.c": NET, "Student B.c": NET}, ["Student A", "Student B"]),
        ({"Student A/v1/net.c": NET, "Student A/v2/net.c": NET}, ["Student A"]),
        ({"download/Student A_1_assignsubmission_file/net.c": NET}, ["Student A"]),
    ],
)
def test_one_submission_is_told_from_a_class(files, names):
    assert [name for name, *_ in rows(written(files))] == names


def test_a_file_that_is_named_brings_what_it_needs():
    files = {
        "net.c": f'#include "../tiles.h"\n{NET}',
        "z.c": NET,
        "k.c": HELPER,
        "../tiles.h": "",
        "a.zip": "",
    }
    assert rows(written(files) / "net.c") == {("net.c", "", None): ["net.c", "../tiles.h", "k.c"]}


def test_the_outputs_are_no_student():
    written({"Student A/net.c": NET, "results/marks/class.json": ""})
    with exports.opened(Path("class"), Path("class/results/marks"), False) as export:
        assert [student.name for student in export.students] == ["Student A"]


@pytest.mark.parametrize(("name", "message"), [("empty/", "not 0"), ("class.zip", "not a zip")])
def test_an_export_that_cannot_be_read_is_refused(name, message):
    written({name: "text"}, ".")
    with pytest.raises(InputError, match=message):
        rows(Path(name))


@pytest.mark.parametrize(
    ("name", "archive", "reason"),
    [
        ("a.zip", lambda: zipped({"net.c": NET, "../../escaped.c": NET}), "leads out of its folder"),
        ("a.zip", lambda: zipped({"..\\escaped.c": NET}), "leads out of its folder"),
        ("a.tgz", lambda: tarred({"/escaped.c": NET}), "leads out of its folder"),
        ("a.zip", lambda: zipped({"net.c": NET, "zeros": bytes(2 << 20)}), "expands to more than 1 MB"),
        ("a.tgz", lambda: tarred({"zeros": "0" * (2 << 20)}), "expands to more than 1 MB"),
        ("a.zip", lambda: zipped({f"{n}.zip": zipped({"z": bytes(300_000)}) for n in range(4)}), "expands"),
        ("a.zip", lambda: zipped({str(n): "" for n in range(10_001)}), "more than 10,000 files"),
        ("a.zip", lambda: zipped({"b.zip": zipped({"c.zip": zipped({"d.zip": zipped({})})})}), "3 deep"),
        ("a.zip", lambda: zipped({"net.c": NET}, zipfile.ZIP_BZIP2), "Make an ordinary zip"),
    ],
)
def test_a_harmful_archive_fails_its_own_row(name, archive, reason, monkeypatch):
    monkeypatch.setattr(archives, "MOST_BYTES", 1 << 20)
    first, second = rows(written({f"Student A/{name}": archive(), "Student B/net.c": NET})).values()
    assert reason in first
    assert second == ["net.c"]
    assert not list(Path.cwd().parent.rglob("escaped.c"))


def test_a_link_to_another_student_is_not_followed():
    written({"Student A/": "", "Student B/net.c": NET})
    Path("class/Student A/net.c").symlink_to("../Student B/net.c")
    Path("class/Student A/folder").symlink_to("../Student B")
    assert list(rows(Path("class")).values()) == ["no file was handed in", ["net.c"]]
