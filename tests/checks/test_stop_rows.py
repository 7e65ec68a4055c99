"""Without --weights, the stop token is judged by its row."""

import pytest

from bigrams import RUNS_ON, give, into_folder, into_gguf, matrices, nearly_copy
from planting import Cases
from releases import CLOSE, OPEN, SPARE, byte_level, write_gguf
from running import check

ROWS = ("--backend", "files", "-k", "special.trained")
UNTRAINED = {"stop-untrained": "warn"}
cases = Cases(*ROWS)


def untrained(r):
    embeddings, head = matrices(r, RUNS_ON)
    nearly_copy(r, head)
    return embeddings, head


@cases.fault(UNTRAINED, "files special.trained", "model.safetensors", "lm_head.weight", CLOSE, SPARE, "--weights")
def near_an_unused_row_in_folder_and_gguf(r):
    give(r, *untrained(r))


@cases.fault(UNTRAINED, "files special.trained", "mean of all rows", "embed_tokens")
def near_the_mean_of_tied_rows(r):
    r.add_weights(change=lambda matrix: matrix.__setitem__(r.id(CLOSE), matrix.mean(axis=0)))


@cases.healthy()
def every_row_is_distinct(r):
    give(r, *matrices(r, RUNS_ON))


@cases.healthy()
def only_rows_that_are_read_lie_close(r):
    embeddings, head = matrices(r, RUNS_ON)
    nearly_copy(r, embeddings)
    nearly_copy(r, head, target=OPEN)
    give(r, embeddings, head)


@cases.fault(UNTRAINED, "files special.trained", "model.gguf", "output.weight", blame="unknown")
def only_the_gguf_has_the_untrained_head(r):
    into_folder(r, *matrices(r, RUNS_ON))
    into_gguf(r, *untrained(r), "Q8_0")


@cases.fault(UNTRAINED, "files special.trained", "token_embd.weight", "a copy of another", blame="unknown")
def exact_copy_in_four_bits(r):
    embeddings, _ = matrices(r, RUNS_ON)
    embeddings[r.id(CLOSE)] = embeddings[r.id(SPARE)]
    r.gguf_tensors = {"token_embd.weight": (embeddings, "Q4_0")}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("rows"))


@cases.each()
def test_planted(run, case):
    case.verify(run)
    assert len(run.findings(case.name)) == len(case.alarms)


def test_four_bits_are_not_checked_and_a_header_is_left_alone(tmp_path):
    release = byte_level()
    write_gguf(tmp_path / "header.gguf", release.gguf)
    for kind in ("Q4_0", "Q8_0"):
        into_gguf(release, *matrices(release, RUNS_ON), kind)
        write_gguf(tmp_path / f"{kind}.gguf", release.gguf, tensors=release.gguf_tensors)
    cells = check(tmp_path, ".", *ROWS).cells()
    assert [cell["status"] for cell in cells] == ["skipped", "pass", "inapplicable"]
    assert "not checked" in cells[0]["reason"]


def test_the_head_of_a_split_gguf_on_the_hub_is_read_by_ranges(tmp_path, hub):
    release = byte_level()
    embeddings, head = untrained(release)
    first = write_gguf(tmp_path / "first", release.gguf, tensors={"token_embd.weight": embeddings})
    second = write_gguf(tmp_path / "second", {"split.no": 1}, tensors={"output.weight": head})
    hub.push({"m-00001-of-00002.gguf": first.read_bytes(), "m-00002-of-00002.gguf": second.read_bytes()})
    assert check(tmp_path, "o/m", *ROWS, **hub.variables).alarms() == UNTRAINED
    assert len(hub.asked("00002-of")) == 2
    assert check(tmp_path, "o/m", *ROWS, "--offline", "--no-cache", **hub.variables).alarms() == UNTRAINED


def test_rows_at_an_address_that_may_change_are_read_again(tmp_path, hub):
    release = byte_level()
    alarms = []
    for _, head in (matrices(release, RUNS_ON), untrained(release)):
        hub.push({"m.gguf": write_gguf(tmp_path / "m", release.gguf, tensors={"output.weight": head}).read_bytes()})
        alarms.append(check(tmp_path, "hf://o/m/m.gguf", *ROWS, **hub.variables).alarms())
    assert alarms == [{}, UNTRAINED]
