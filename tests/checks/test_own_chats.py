"""--chats: data that trains on nothing, and lines that are very long."""

import json

import pytest

from releases import TEMPLATE, byte_level
from running import check
from tokparity.core import progress
from tokparity.inputs.data_files import LONGEST_ROW

CHECKS = ("--backend", "files", "--profile", "quick", "-k", "renders or content or closing or history or training")
QUESTION, ANSWER = {"role": "user", "content": "Name a river"}, {"role": "assistant", "content": "The Danube"}


def run_on(folder, *conversations, template=TEMPLATE, options=CHECKS):
    release = byte_level()
    release.use_template(template)
    release.gguf = None
    release.write(folder / "m")
    lines = (json.dumps({"messages": messages}) + "\n" for messages in ([QUESTION, ANSWER], *conversations))
    (folder / "chats.jsonl").write_text("".join(lines))
    return check(folder, "m", "--chats", "chats.jsonl", "--use", "chat,training", *options)


@pytest.mark.parametrize(
    ("messages", "alarms", "words"),
    [
        ([QUESTION, {"role": "assistant", "value": "Yes"}], {"own-chat-empty": "fail"}, 'rename "value"'),
        ([QUESTION, ANSWER | {"content": None, "text": "Yes"}], {"own-chat-empty": "fail"}, 'rename "text"'),
        ([QUESTION, ANSWER | {"content": [{"type": "text", "value": "Yes"}]}], {"own-chat-empty": "fail"}, '"value"'),
        ([QUESTION, ANSWER | {"content": " "}], {"own-chat-empty": "fail"}, "every reply in it is empty"),
        ([QUESTION], {"own-chat-empty": "warn"}, "learns no reply"),
        ([QUESTION | {"role": "human"}, ANSWER], {"own-chat-role-unknown": "fail"}, "that role to user"),
        ([QUESTION, ANSWER | {"role": "gpt"}], {"own-chat-role-unknown": "fail"}, "that role to assistant"),
        ([QUESTION, ANSWER | {"role": "Assistant"}], {"own-chat-role-unknown": "fail"}, "that role to assistant"),
        ([QUESTION, ANSWER | {"role": "teacher"}], {"own-chat-role-unknown": "fail"}, '"teacher"'),
        ([QUESTION | {"role": "narrator"}, QUESTION, ANSWER], {"own-chat-role-unknown": "warn"}, '"narrator"'),
    ],
)
def test_data_that_trains_on_nothing_is_named_and_the_template_is_not_blamed(tmp_path, messages, alarms, words):
    run = run_on(tmp_path, messages)
    own = {item["code"]: item["status"] for item in run.findings() if "private" in item}
    assert (own, words in run.out, "chats.jsonl, line 2: " in run.out) == (alarms, True, True)


def test_roles_and_keys_that_the_template_names_are_sound(tmp_path):
    template = TEMPLATE.replace(
        "{{ message.content }}", "{{ message.notes if message.role == 'library' else message.content }}"
    )
    run = run_on(tmp_path, [{"role": "library", "notes": "Rivers"}, QUESTION, ANSWER | {"id": "a"}], template=template)
    assert [item for item in run.findings() if "private" in item] == []


def test_a_long_line_is_checked_like_any_other(tmp_path):
    run = run_on(tmp_path, [QUESTION | {"content": "the river flows east. " * 60_000}, ANSWER])
    assert ({cell["status"] for cell in run.cells()} <= {"pass", "warn"}, run.code) == (True, 0)
    assert [item for item in run.findings() if "private" in item] == []


def test_a_line_past_the_limit_is_refused_by_its_number(tmp_path):
    run = run_on(tmp_path, [QUESTION | {"content": "a" * LONGEST_ROW}])
    assert (run.code, "chats.jsonl:2: the line is over the limit" in run.err) == (2, True)


def test_a_line_that_the_sandbox_stops_is_named_and_the_rest_are_checked(tmp_path):
    template = TEMPLATE + "{{ 'x' * 2000000 if messages[0].content == 'Go on' }}"
    run = run_on(tmp_path, [QUESTION | {"content": "Go on"}, ANSWER], [QUESTION | {"role": "human"}], template=template)
    assert (run.code, "template-broken" in run.out, "chats.jsonl, line 2 could not be" in run.out) == (2, False, True)
    assert "chats.jsonl, line 3: the model is taught a role" in run.out


def test_max_length_gives_the_share_that_loses_its_stop_token(tmp_path):
    from transformers import AutoTokenizer

    long = [QUESTION, ANSWER | {"content": "the river flows east. " * 20}]
    options = ("--backend", "files", "-k", "chat.length", "--max-length")
    assert run_on(tmp_path, long, [QUESTION, ANSWER, *long], [QUESTION, ANSWER], options=(*options, 999)).alarms() == {}
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "m")
    # A line end follows the stop token, and may be cut.
    short, middle = (
        len(tokenizer.apply_chat_template(chat, return_dict=True)["input_ids"]) - 1
        for chat in ([QUESTION, ANSWER], long)
    )
    for length, grade, share, lines in (
        (middle, "warn", "25.0%", [3]),
        (middle - 1, "warn", "50.0%", [2, 3]),
        (short, "warn", "50.0%", [2, 3]),
        (short - 1, "fail", "100.0%", [1, 2, 3, 4]),
    ):
        run = check(tmp_path, "m", "--chats", "chats.jsonl", *options, length)
        (finding,) = run.findings()
        assert (run.alarms(), finding["private"]["lines"]) == ({"own-chat-too-long": grade}, lines)
        assert share in finding["summary"]
    assert "goes with --chats" in check(tmp_path, "m", "--max-length", 9).err


@pytest.mark.parametrize(
    ("ending", "alarms"),
    [
        ("{{ message.name or '' }}", {}),
        ("{{ message.name if 'name' in message }}", {"own-chat-null-keys": "warn"}),
        ("{{ message.name + '' if 'name' in message }}", {"own-chat-null-keys": "fail"}),
    ],
)
def test_null_filled_keys_count_only_where_the_template_minds_them(tmp_path, ending, alarms):
    template = TEMPLATE.replace("{{ message.role }}", "{{ message.role }}" + ending)
    run = run_on(tmp_path, [QUESTION | {"name": None}, ANSWER], template=template)
    assert {item["code"]: item["status"] for item in run.findings() if "private" in item} == alarms


def test_the_file_is_rendered_once_for_all_checks_with_a_count(tmp_path):
    shown = []
    with progress.listening(lambda words, _: shown.append(words)):
        run = run_on(tmp_path, *[[QUESTION, ANSWER]] * 199)
    assert shown == ["checking: 0 of 200 conversations", "checking: 128 of 200 conversations"]
    assert sum(cell["inputs"] > 200 for cell in run.cells()) == 5
