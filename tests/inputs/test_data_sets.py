"""Data sets as people keep them. Where it can, `datasets` itself writes the file."""

import gzip
import json
import sys
import tracemalloc
from datetime import datetime

import pytest
from datasets import Dataset, Features, Json, List

from tokparity.core.errors import TokparityError
from tokparity.inputs.chat_rows import chats_in_row, read_chats
from tokparity.inputs.data_files import DataFile
from tokparity.inputs.user_files import read_corpus

QUESTION, ANSWER = {"role": "user", "content": "Name a river é"}, {"role": "assistant", "content": "The Danube"}
WORSE = {"role": "assistant", "content": "The Alps"}
HUMAN, GPT = {"from": "human", "value": QUESTION["content"]}, {"from": "gpt", "value": ANSWER["content"]}
LINE = json.dumps({"messages": [QUESTION, ANSWER]}, ensure_ascii=False)


def tool(name, parameter):
    parameters = {"type": "object", "properties": {parameter: {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def call(name, **arguments):
    calls = [{"type": "function", "function": {"name": name, "arguments": arguments}}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


ROWS = [
    {"messages": [QUESTION, ANSWER], "tools": None},
    {"messages": [QUESTION, call("level", town="Ulm")], "tools": [tool("level", "town")]},
    {"messages": [QUESTION, call("depth", river="Inn")], "tools": [tool("depth", "river")]},
]
EXPECTED = [{"add_generation_prompt": False} | {key: value for key, value in row.items() if value} for row in ROWS]
WRITERS = {
    "a.jsonl": Dataset.to_json,
    "a.JSON": lambda data, path: data.to_json(path, lines=False, indent=2),
    "a.jsonl.gz": Dataset.to_json,
    "a.json.gz": lambda data, path: data.to_json(path, lines=False),
    "a.parquet": Dataset.to_parquet,
}


def read(path):
    return list(read_chats(DataFile(path)))


@pytest.mark.parametrize("name", WRITERS)
def test_null_filled_keys_are_dropped_and_null_content_stays(tmp_path, name):
    data = Dataset.from_list([row | {"id": 7} for row in ROWS])
    WRITERS[name](data, str(tmp_path / name))
    found = read(tmp_path / name)
    assert [(own.number, own.chat) for own in found] == list(enumerate(EXPECTED, start=1))
    assert [own.with_nulls["messages"] for own in found] == [row["messages"] for row in data]
    assert DataFile(tmp_path / name).unit == ("line" if ".jsonl" in name else "row")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_json_features_and_tools_as_text_have_no_null_filled_keys(tmp_path, name):
    rows = [row | {"tools": json.dumps(row["tools"] or [])} for row in ROWS]
    features = Features({"messages": List(Json()), "tools": Dataset.from_list(rows).features["tools"]})
    WRITERS[name](Dataset.from_list(rows, features=features), str(tmp_path / name))
    assert [(own.chat, own.with_nulls) for own in read(tmp_path / name)] == [(chat, None) for chat in EXPECTED]


def test_a_null_that_the_tool_takes_stays():
    schema = tool("level", "town")
    schema["function"]["parameters"]["properties"]["town"]["default"] = None
    row = {"messages": [QUESTION, call("level", town=None)], "tools": [schema]}
    assert chats_in_row(row, "here") == [row | {"add_generation_prompt": False}]


def test_parquet_values_that_json_lacks_become_text(tmp_path):
    row = {"conversation": [QUESTION | {"sent": datetime(2024, 5, 1)}], "picture": b"\xff"}
    Dataset.from_list([row]).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet")[0].chat["messages"] == [QUESTION | {"sent": "2024-05-01 00:00:00"}]


ONE, PAIR = [[QUESTION, ANSWER]], [[QUESTION, ANSWER], [QUESTION, WORSE]]
WHOLE_PAIR = {"chosen": PAIR[0], "rejected": PAIR[1]}


@pytest.mark.parametrize(
    ("row", "conversations"),
    [
        ([QUESTION, ANSWER], ONE),
        ({"messages": [QUESTION, ANSWER], "prompt": "ignored", "chosen": True}, ONE),
        ({"conversations": [HUMAN, GPT], "system": ""}, ONE),
        ({"conversations": [HUMAN], "system": "Be brief"}, [[{"role": "system", "content": "Be brief"}, QUESTION]]),
        (
            {"conversations": [HUMAN, {"from": "function_call", "value": '{"name": "f", "arguments": {"a": 1}}'}]},
            [[QUESTION, call("f", a=1) | {"content": ""}]],
        ),
        ({"prompt": [QUESTION], "completion": [ANSWER], "messages": None}, ONE),
        ({"prompt": QUESTION["content"], "completion": ANSWER["content"]}, ONE),
        ({"prompt": [QUESTION]}, [[QUESTION]]),
        ({"prompt": [QUESTION], "chosen": [ANSWER], "rejected": [WORSE]}, PAIR),
        ({"prompt": QUESTION["content"], "chosen": ANSWER["content"], "rejected": WORSE["content"]}, PAIR),
        (WHOLE_PAIR, PAIR),
        (WHOLE_PAIR | {"prompt": QUESTION["content"], "messages": PAIR[0]}, PAIR),
        ({"conversations": [HUMAN], "chosen": GPT, "rejected": GPT | {"value": WORSE["content"]}}, PAIR),
    ],
)
def test_each_shape_of_row(row, conversations):
    assert [chat["messages"] for chat in chats_in_row(row, "here")] == conversations


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        (f"{LINE}\r\n\r\n{LINE}", [1, 3]),
        (f"\r\n[\r\n{LINE} ,\r\n{LINE}\r\n]\r\n", [1, 2]),
        (json.dumps([QUESTION, ANSWER]), [1]),
        (json.dumps([[QUESTION, ANSWER]] * 3000), list(range(1, 3001))),
    ],
    ids=["lines", "array", "one bare list", "an array longer than the buffer"],
)
def test_text_as_editors_save_it(tmp_path, encoding, text, numbers):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert [(own.number, own.chat["messages"]) for own in read(tmp_path / "a")] == [(n, ONE[0]) for n in numbers]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINE + '\n{"instruction": "a", "output": "b"}', 'a:2: found an object with the keys "instruction", "output"'),
        ('{"text": "a"}', "plain text for --corpus"),
        ('{"input_ids": [1]}', "tokenized already"),
        ('{"prompt": "a", "response": "b"}', '"prompt", "response", and no conversation'),
        ('{"prompt": "a", "completion": null}', '"completion" is null'),
        ('{"chosen": "a", "rejected": "b"}', '"chosen" is text, and the row has no "prompt"'),
        ('{"messages": "[]"}', '"messages" is text'),
        (
            '{"messages": [{"speaker": "a"}]}',
            'messages.0.role: Field required; found an object with the keys "speaker"',
        ),
        ('{"messages": ["a"]}', "messages.0: Input should be a valid dictionary; found text"),
        (LINE[:-1] + ', "tools": "[{"}', '"tools" is text that is not valid JSON'),
        ('{"messages": [{"role": "user", "content": "\\ud800"}]}', "half of a surrogate pair"),
        (f"[{LINE}, 7]", "a, row 2: this is a number"),
        (f"[{LINE}, {LINE[:30]}", "a, row 2: not valid JSON"),
        (f"[{LINE}]\n[{LINE}]", "a, row 1: the array ends here, and more text follows"),
        ('{\n"data": []\n}', "one value that is spread over several lines"),
        ("Dear reader", "but plain text"),
        ("[ ]\n", "no conversation in this file"),
        ("", "no conversation in this file"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (LINE.encode() + b"\n" + LINE.encode("latin-1"), "a:2: this is not UTF-8"),
        (gzip.compress(LINE.encode(), mtime=0)[:-12], "the gzip file is cut short"),
        (b"PAR1 and no more", "the Parquet file is cut short"),
    ],
)
def test_anything_else_is_named(tmp_path, content, message):
    (tmp_path / "a").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(TokparityError) as raised:
        read(tmp_path / "a")
    assert message in str(raised.value)


def test_a_data_set_that_was_saved_to_disk_is_named(tmp_path):
    Dataset.from_list(ROWS).save_to_disk(tmp_path)
    for path, message in {tmp_path: "this is a folder", next(tmp_path.glob("*.arrow")): "an Arrow file"}.items():
        with pytest.raises(TokparityError, match=message):
            read(path)


def test_parquet_with_no_conversation_or_no_pyarrow(tmp_path, monkeypatch):
    Dataset.from_list([{"question": "a", "answer": "b"}]).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(TokparityError, match='row 1: found an object with the keys "question", "answer"'):
        read(tmp_path / "a.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(TokparityError, match=r"pip install 'tokparity\[parquet\]'"):
        read(tmp_path / "a.parquet")


@pytest.mark.parametrize(("opening", "between", "closing"), [("", "\n", ""), ("[", ",", "]")])
def test_a_file_is_never_held_whole(tmp_path, opening, between, closing):
    row = json.dumps({"messages": [QUESTION | {"content": "river " * 2000}]})
    size = (tmp_path / "a").write_text(opening + between.join([row] * 1000) + closing)
    tracemalloc.start()
    try:
        count = sum(1 for _ in read_chats(DataFile(tmp_path / "a")))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (count, peak < size / 10) == (1000, True)


@pytest.mark.parametrize("name", [*WRITERS, "lines.json"])
def test_a_corpus_that_is_a_data_set_is_not_taken_for_prose(tmp_path, name):
    WRITERS.get(name, Dataset.to_json)(Dataset.from_dict({"text": ["a\nb", "c"], "id": [1, 2]}), str(tmp_path / name))
    assert read_corpus(tmp_path / name) == {"a\nb": 1, "c": 2}
