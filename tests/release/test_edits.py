"""Edits that change a span of text, in a text file, a JSON string and a GGUF string."""

import json
import tempfile
from pathlib import Path

import pytest

from releases import write_gguf
from tokparity.core.errors import TokparityError
from tokparity.core.results import Edit, Place
from tokparity.release.edits import edited
from tokparity.release.gguf.header import read_header
from tokparity.release.gguf.writing import serialize
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release

SOURCE = "é😀 one\ntwo\nthree"
IN_A_FILE = Place("chat_template.jinja")
IN_JSON = Place("tokenizer_config.json", ("chat_template",))
IN_A_JSON_LIST = Place("chat_template.json", ("chat_template", 0, "template"))
IN_A_GGUF = Place("model.gguf", ("tokenizer.chat_template",), converted=True)
everywhere = pytest.mark.parametrize("place", [IN_A_FILE, IN_JSON, IN_A_JSON_LIST, IN_A_GGUF], ids=str)


def write_folder(path, source):
    path.mkdir()
    (path / IN_A_FILE.file).write_bytes(source.encode())
    (path / IN_JSON.file).write_text(json.dumps({"chat_template": source, "model_max_length": 8}))
    (path / IN_A_JSON_LIST.file).write_text(json.dumps({"chat_template": [{"name": "default", "template": source}]}))
    return Folder(path)


@pytest.fixture
def release(tmp_path):
    write_gguf(tmp_path / IN_A_GGUF.file, {"tokenizer.chat_template": SOURCE})
    return Release(folder=write_folder(tmp_path / "model", SOURCE), gguf=read_header(tmp_path / IN_A_GGUF.file))


@pytest.fixture
def apply(tmp_path):
    return lambda release, *edits: edited(release, edits, lambda: Path(tempfile.mkdtemp(dir=tmp_path)))


def sources(release):
    return {template.place: template.source for template in release.templates}


def replacing(place, old, new):
    return place.spliced(SOURCE.index(old), SOURCE.index(old) + len(old), new)


@everywhere
def test_spans_are_offsets_in_the_unedited_string(release, apply, place):
    edits = replacing(place, "two", ""), replacing(place, "one", "a longer one"), replacing(place, "three", "3")
    for ordered in (edits, edits[::-1]):
        assert sources(apply(release, *ordered)) == sources(release) | {place: "é😀 a longer one\n\n3"}
    assert set(sources(Release(folder=Folder(release.folder.path), gguf=release.gguf)).values()) == {SOURCE}


@everywhere
def test_spans_may_touch_or_be_empty_and_a_repeated_one_counts_once(release, apply, place):
    end = len(SOURCE)
    edits = [
        place.spliced(0, 1, "e"),
        place.spliced(0, 0, "<"),
        place.spliced(1, 2, ":)"),
        place.spliced(end, end, ">"),
    ]
    assert sources(apply(release, *edits, edits[-1]))[place] == "<e:) one\ntwo\nthree>"


@everywhere
def test_spans_that_do_not_fit_are_refused(release, apply, place):
    for edits, problem in (
        ([place.spliced(0, 3, ""), place.spliced(2, 4, "")], "overlap"),
        ([place.spliced(0, len(SOURCE) + 1, "")], "not within"),
        ([place.spliced(-1, 2, "")], "not within"),
        ([place.spliced(2, 1, "")], "not within"),
        ([place.spliced(0, 1, ""), place.set_to("whole")], "the whole"),
        ([place.set_to("whole"), place.spliced(0, 1, "")], "the whole"),
    ):
        with pytest.raises(TokparityError, match=problem):
            apply(release, *edits)


@pytest.mark.parametrize(
    "place",
    [
        Place("absent.jinja"),
        Place(IN_JSON.file, ("model_max_length",)),
        Place("model.gguf", ("absent",), converted=True),
    ],
    ids=str,
)
def test_only_text_can_be_spliced(release, apply, place):
    with pytest.raises(TokparityError, match="no text"):
        apply(release, place.spliced(0, 0, "x"))


def test_other_edits_of_the_file_apply_too(release, apply):
    length = Place(IN_JSON.file, ("model_max_length",))
    changed = apply(release, length.set_to(9), replacing(IN_JSON, "one", "1"))
    assert changed.folder.json(IN_JSON.file) == {"chat_template": "é😀 1\ntwo\nthree", "model_max_length": 9}


def test_a_spliced_gguf_can_be_written(release, apply, tmp_path):
    (tmp_path / "new.gguf").write_bytes(serialize(apply(release, replacing(IN_A_GGUF, "😀", "smile")).gguf))
    assert read_header(tmp_path / "new.gguf").templates()[0].source == "ésmile one\ntwo\nthree"


def test_offsets_are_those_of_the_template_as_read_and_crlf_is_kept(tmp_path, apply):
    release = Release(folder=write_folder(tmp_path / "model", SOURCE.replace("\n", "\r\n")))
    assert sources(release)[IN_A_FILE] == SOURCE
    changed = apply(release, replacing(IN_A_FILE, "two", "2"), replacing(IN_A_FILE, "three", "3"))
    assert changed.folder.read(IN_A_FILE.file).decode() == "é😀 one\r\n2\r\n3"
    joined = apply(release, replacing(IN_A_FILE, "\ntwo\n", " "))
    assert joined.folder.read(IN_A_FILE.file).decode() == "é😀 one three"


@pytest.mark.parametrize(("before", "after"), [(SOURCE, "é😀 1\ntwo\nthree"), ("another text", "another text")])
def test_an_exl2_folder_shares_a_splice_only_of_the_same_text(tmp_path, apply, before, after):
    release = Release(folder=write_folder(tmp_path / "model", SOURCE), exl2=write_folder(tmp_path / "exl2", before))
    changed = apply(release, replacing(IN_A_FILE, "one", "1"), replacing(IN_JSON, "one", "1"))
    assert changed.exl2.text(IN_A_FILE.file) == changed.exl2.json(IN_JSON.file)["chat_template"] == after


def test_a_splice_survives_the_report():
    edit = replacing(IN_A_GGUF, "one", "1")
    assert Edit.model_validate_json(edit.model_dump_json(exclude_none=True)) == edit
