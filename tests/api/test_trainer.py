"""The checks of a trainer, on real runs of Trainer and SFTTrainer."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from datasets import Dataset
from rich.console import Console
from transformers import DataCollatorForLanguageModeling, DataCollatorForSeq2Seq, default_data_collator

import tokparity
import trainers
from releases import CLOSE, EOS, OTHER_SPARE, TEMPLATE, sentence_piece
from running import ROOT
from running import tokparity as command
from tokparity.api import running
from tokparity.api.trainer import CHECKS
from tokparity.core.faults import FAIL, WARN
from tokparity.reporting.terminal import print_report
from trainers import CHATS, FEW_FILE_CHECKS, SECRET, Noisy, ReadOnce, load, lora, outcome, plain, rows, sft, texts

pytestmark = pytest.mark.slow

PLAIN_TEXT = [
    {"text": f"### Instruction:\n{ask['content']}\n### Response:\n{reply['content']}"} for ask, reply in CHATS
]
COMPLETIONS = [{"prompt": chat[:1], "completion": chat[1:]} for chat in CHATS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return trainers.write_release(tmp_path_factory.mktemp("trainer") / "tiny")


@pytest.fixture
def shared_file_checks(monkeypatch, reports={}):  # noqa: B006 (the tests share them)
    """Run the checks of the files once for each set of saved files, since starting their process takes longest."""
    run = running.CheckRequest.run

    def run_once(request):
        files = sorted(Path(request.plan.rows[0].entry.hf).iterdir())
        key = (
            request.keyword,
            repr(request.plan.rows[0].entry.model_dump(exclude={"hf"})),
            *map(Path.read_bytes, files),
        )
        if key not in reports:
            reports[key] = run(request)
        return reports[key]

    monkeypatch.setattr(running.CheckRequest, "run", run_once)


def alarms(report):
    return {finding.code: finding.status for finding in report.findings if finding.status in (FAIL, WARN)}


def statuses(report):
    return {cell.check.removeprefix("trainer."): cell.status for cell in report.results if cell.backend == "trainer"}


def tagged(*, stop_inside=True, user_inside=False):
    tagged_turn = "{% generation %}{{ message.content }}" + (
        "<|close|>{% endgeneration %}" if stop_inside else "{% endgeneration %}<|close|>"
    )
    condition = "true" if user_inside else "message.role == 'assistant'"
    turn = "{{ message.content }}<|close|>"
    return TEMPLATE.replace(turn, f"{{% if {condition} %}}{tagged_turn}{{% else %}}{turn}{{% endif %}}")


def with_template(template, **options):
    def make(model, tokenizer):
        tokenizer.chat_template = template
        return sft(model, tokenizer, assistant_only_loss=True, **options)

    return make


def padding_with_the_stop(make):
    def padded(model, tokenizer):
        tokenizer.pad_token = CLOSE
        return make(model, tokenizer)

    return padded


def masking_by_pad_id(model, tokenizer):
    return plain(model, tokenizer, rows(tokenizer, None), DataCollatorForLanguageModeling(tokenizer, mlm=False))


def by_hand(labels=list, **options):
    return lambda model, tokenizer: plain(
        model, tokenizer, rows(tokenizer, labels, **options), DataCollatorForSeq2Seq(tokenizer)
    )


def in_sft(data=None, **options):
    return lambda model, tokenizer: sft(model, tokenizer, data, **options)


def cut_to_the_median(model, tokenizer):
    return sft(model, tokenizer, max_length=sorted(len(row["input_ids"]) for row in rows(tokenizer))[8])


def ending_with(token):
    def make(model, tokenizer):
        encoded = [
            tokenizer(text.removesuffix(f"{CLOSE}\n") + token, add_special_tokens=False) for text in texts(tokenizer)
        ]
        return sft(model, tokenizer, [{"input_ids": row["input_ids"]} for row in encoded])

    return make


def padded_by_hand(*, masks_padding):
    def make(model, tokenizer):
        data = rows(tokenizer, padding="max_length", max_length=96)
        for row in data if masks_padding else ():
            row["labels"] = [
                label if real else -100 for label, real in zip(row["labels"], row["attention_mask"], strict=True)
            ]
        return plain(model, tokenizer, data, default_data_collator)

    return make


def encoded_apart(*, space_ends_the_prompt):
    def make(model, tokenizer):
        data = []
        for text in texts(tokenizer):
            cut = text.index(" town") + space_ends_the_prompt
            prompt, reply = tokenizer([text[:cut], text[cut:]], add_special_tokens=False)["input_ids"]
            data.append({"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply})
        return plain(model, tokenizer, data, DataCollatorForSeq2Seq(tokenizer))

    return make


def with_system_prompt(*, is_in_the_messages):
    def make(model, tokenizer):
        data = []
        for chat in CHATS:
            trained = [{"role": "system", "content": "Be brief."}, *chat]
            ids = tokenizer.apply_chat_template(trained, return_dict=True)["input_ids"]
            data.append({"messages": trained if is_in_the_messages else chat, "input_ids": ids})
        return sft(model, tokenizer, data)

    return make


def some_rows_masked(model, tokenizer):
    data = rows(tokenizer)
    data[3]["labels"] = [-100] * len(data[3]["labels"])
    return plain(model, tokenizer, data, DataCollatorForSeq2Seq(tokenizer))


SET_UPS = {
    "messages": (in_sft(), {}),
    "several turns": (in_sft([{"messages": chat + CHATS[0]} for chat in CHATS]), {}),
    "prompt and completion": (in_sft(COMPLETIONS), {}),
    "plain trainer": (by_hand(), {}),
    "padding-free": (in_sft(padding_free=True, max_length=None), {}),
    "bfd packing": (in_sft(packing=True, max_length=160), {}),
    "wrapped packing": (
        in_sft(packing=True, packing_strategy="wrapped", max_length=100),
        {"start-differs": WARN, "stop-missing": WARN},
    ),
    "stop pads, masked by position": (padding_with_the_stop(in_sft()), {}),
    "stop pads, masked by id": (padding_with_the_stop(masking_by_pad_id), {"stop-masked": FAIL}),
    "another token pads, masked by id": (masking_by_pad_id, {}),
    "assistant only": (with_template(tagged()), {}),
    "stop outside the tags": (with_template(tagged(stop_inside=False)), {"stop-masked": FAIL}),
    "user inside the tags": (with_template(tagged(user_inside=True)), {"prompt-taught": FAIL}),
    "some replies cut": (cut_to_the_median, {"stop-missing": WARN}),
    "every reply cut": (
        lambda model, tokenizer: sft(model, tokenizer, max_length=len(rows(tokenizer)[0]["input_ids"]) - 2),
        {"stop-missing": FAIL},
    ),
    "cut before the reply": (in_sft(max_length=8), {"stop-missing": FAIL}),
    "ends with the second stop token": (ending_with(EOS), {}),
    "ends with no stop token": (ending_with(OTHER_SPARE), {"stop-missing": FAIL}),
    "rendered text in SFTTrainer": (
        lambda model, tokenizer: sft(model, tokenizer, [{"text": text.strip()} for text in texts(tokenizer)]),
        {},
    ),
    "rendered text with a BOS added": (by_hand(add_special_tokens=True), {"bos-twice": FAIL}),
    "another format": (in_sft(PLAIN_TEXT), {"no-reply-found": WARN}),
    "padding masked": (padded_by_hand(masks_padding=True), {}),
    "padding copied": (padded_by_hand(masks_padding=False), {"padding-taught": FAIL}),
    "shifted": (by_hand(lambda ids: [*ids[1:], -100]), {"labels-shifted": FAIL}),
    "all masked": (by_hand(lambda ids: [-100] * len(ids)), {"nothing-taught": FAIL}),
    "one row masked": (some_rows_masked, {"nothing-taught": WARN}),
    "apart before a space": (encoded_apart(space_ends_the_prompt=False), {}),
    "apart after a space": (encoded_apart(space_ends_the_prompt=True), {"ids-not-canonical": WARN}),
    "its own system prompt": (with_system_prompt(is_in_the_messages=True), {}),
    "another system prompt": (with_system_prompt(is_in_the_messages=False), {"training-text-differs": WARN}),
}


@pytest.mark.usefixtures("shared_file_checks")
@pytest.mark.parametrize("name", SET_UPS)
def test_labels(folder, name):
    make, expected = SET_UPS[name]
    report = tokparity.check(make(*load(folder)), **FEW_FILE_CHECKS)
    assert alarms(report) == expected, str(report)
    assert report.ok == (FAIL not in expected.values())
    assert all(finding.examples[0].outline for finding in report.findings if finding.code in expected)
    if not expected:
        assert {statuses(report)[check] for check in ("labels", "stop", "format", "frozen")} == {"pass"}


def test_sentencepiece_spaces_are_no_other_split(tmp_path):
    trainer = sft(*load(trainers.write_release(tmp_path / "pieces", sentence_piece())))
    assert set(statuses(tokparity.check(trainer, **FEW_FILE_CHECKS)).values()) == {"pass"}


@pytest.mark.usefixtures("shared_file_checks")
@pytest.mark.parametrize(("ending", "expected"), [(CLOSE, {}), ("", {"stop-missing": FAIL})])
def test_text_for_completion_needs_its_eos(folder, ending, expected):
    model, tokenizer = load(folder)
    encoded = [tokenizer(row["text"] + ending)["input_ids"] for row in PLAIN_TEXT]
    trainer = sft(model, tokenizer, [{"input_ids": ids} for ids in encoded])
    assert alarms(tokparity.check(trainer, use="completion", **FEW_FILE_CHECKS)) == expected


@pytest.mark.usefixtures("shared_file_checks")
@pytest.mark.parametrize(
    ("is_untrained", "adapter", "expected"),
    [
        (True, {}, {"stop-row-frozen": FAIL}),
        (False, {}, {}),
        (True, None, {}),
        (True, {"modules_to_save": ["embed_tokens"]}, {"stop-row-frozen": FAIL}),
        (True, {"modules_to_save": ["embed_tokens", "lm_head"]}, {}),
        (True, {"target_modules": ["q_proj", "lm_head"]}, {}),
        (True, {"trainable_token_indices": {"lm_head": [603]}}, {}),
        (True, {"trainable_token_indices": {"lm_head": [5]}}, {"stop-row-frozen": FAIL}),
    ],
)
def test_an_untrained_stop_row_must_be_trained(folder, is_untrained, adapter, expected):
    from peft import get_peft_model

    model, tokenizer = load(folder)
    assert tokenizer.convert_tokens_to_ids(CLOSE) == 603
    if is_untrained:
        trainers.with_untrained_stop(model, tokenizer)
    if adapter is not None:
        model = get_peft_model(model, lora(**adapter))
    report = tokparity.check(by_hand()(model, tokenizer), **FEW_FILE_CHECKS)
    assert (alarms(report), statuses(report)["frozen"].ran) == (expected, True)


@pytest.mark.usefixtures("shared_file_checks")
def test_what_cannot_be_seen_is_not_checked(folder):
    from trl import DPOConfig, DPOTrainer

    model, tokenizer = load(folder, pad_token=CLOSE)
    pairs = [{"prompt": chat[:1], "chosen": chat[1:], "rejected": CHATS[0][1:]} for chat in CHATS]
    dpo = DPOTrainer(
        model,
        load(folder)[0],
        args=DPOConfig(**trainers.arguments(model)),
        train_dataset=Dataset.from_list(pairs),
        processing_class=tokenizer,
    )
    shifted = rows(tokenizer, lambda ids: [*ids[1:], -100])
    custom = plain(model, tokenizer, shifted, compute_loss_func=lambda output, labels, **_: output.logits.mean())
    stream = plain(model, tokenizer, unread := ReadOnce(rows(tokenizer)))
    for trainer, reason in ((dpo, "a loss of its own"), (custom, "compute_loss_func"), (stream, "a stream")):
        report = tokparity.check(trainer, **FEW_FILE_CHECKS)
        assert {statuses(report)[check] for check in ("labels", "stop", "format", "inference")} == {"skipped"}
        assert (alarms(report), reason in str(report)) == ({"pad-masks-turn-end": WARN}, True)
    assert len(list(unread)) == len(CHATS)


RUNS = {
    "indexed": lambda model, tokenizer: plain(
        model, tokenizer, Noisy(rows(tokenizer)), DataCollatorForSeq2Seq(tokenizer)
    ),
    "lora": lambda model, tokenizer: sft(model, tokenizer, peft_config=lora()),
    "streamed": lambda model, tokenizer: sft(
        model,
        tokenizer,
        Dataset.from_list(COMPLETIONS * 4).to_iterable_dataset().shuffle(seed=1),
        peft_config=lora(),
        per_device_train_batch_size=16,
    ),
    "read once": lambda model, tokenizer: plain(
        model, tokenizer, ReadOnce(rows(tokenizer)), DataCollatorForSeq2Seq(tokenizer)
    ),
}


@pytest.mark.usefixtures("shared_file_checks")
@pytest.mark.parametrize("name", RUNS)
def test_the_run_is_the_same_bit_for_bit(folder, name):
    callback = tokparity.TokparityCallback(**FEW_FILE_CHECKS)
    trainer = RUNS[name](*load(folder))
    losses, digest = outcome(trainer, callback)
    assert (len(losses), (losses, digest)) == (3, outcome(RUNS[name](*load(folder))))
    assert (statuses(callback.report)["stop"], trainer.model._forward_pre_hooks) == ("pass", {})


@pytest.mark.usefixtures("shared_file_checks")
@pytest.mark.parametrize("masks_by_id", [True, False])
def test_a_stream_overrules_the_pad_warning_in_its_first_steps(folder, capsys, masks_by_id):
    model, tokenizer = load(folder, pad_token=CLOSE)
    collator = (
        DataCollatorForLanguageModeling(tokenizer, mlm=False) if masks_by_id else DataCollatorForSeq2Seq(tokenizer)
    )
    data = ReadOnce(rows(tokenizer, None if masks_by_id else list) * 3)
    trainer = plain(model, tokenizer, data, collator, per_device_train_batch_size=16)
    trainer.add_callback(tokparity.TokparityCallback(strict=True, **FEW_FILE_CHECKS))
    if masks_by_id:
        with pytest.raises(tokparity.CheckFailedError, match="stop-masked"):
            trainer.train()
    else:
        trainer.train()
    assert (trainer.state.global_step, "pad-masks" in capsys.readouterr().out) == (2 if masks_by_id else 3, False)


@pytest.mark.usefixtures("shared_file_checks")
def test_the_end_of_training_is_reported_and_never_raises(folder, capsys, monkeypatch):
    def ending(**options):
        callback = tokparity.TokparityCallback(strict=True, **FEW_FILE_CHECKS)
        outcome(sft(*load(folder), **options), callback)
        return alarms(callback.report), capsys.readouterr().out.splitlines()[-1]

    assert ending(max_steps=1) == ({"stop-never-written": FAIL}, "tokparity: the model has not learnt to stop")
    found, line = ending(max_steps=25, learning_rate=0.02)
    assert (found, "has learnt to stop" in line) == ({}, True)

    def out_of_memory(*_):
        raise RuntimeError("out of memory")

    monkeypatch.setattr("tokparity.api.trainer.stop_probabilities", out_of_memory)
    assert "not checked" in ending(max_steps=1)[1]


def test_the_readme_checks_the_files_too_and_writes_no_weights(folder, tmp_path, monkeypatch, capsys):
    """The files of a healthy run pass in transformers, once the trainer has aligned the model's stop tokens."""
    recipe = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(running, "_save_embeddings", None)
    model, tokenizer = load(folder)
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids(EOS)
    trainer = by_hand()(model, tokenizer)
    before = tokparity.check(trainer)
    assert (alarms(before), model.generation_config.eos_token_id) == ({}, tokenizer.convert_tokens_to_ids(EOS))
    assert ("hf", "eos.generation", "pass") in [(cell.backend, cell.check, cell.status) for cell in before.results]
    exec(recipe, {"trainer": trainer})
    report = trainer.pop_callback(tokparity.TokparityCallback).report
    assert [cell.status for cell in report.results[:-1]] == [cell.status for cell in before.results]
    assert (trainer.state.global_step, list(tmp_path.glob("tokparity-*"))) == (3, [])


def test_a_fault_of_the_files_stops_the_trainer(folder):
    trainer = by_hand()(*load(folder, pad_token="<|new|>"))
    trainer.add_callback(tokparity.TokparityCallback(backend="files", k="special."))
    with pytest.raises(tokparity.CheckFailedError, match="no-embedding-row"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_an_example_is_marked_and_stays_private(folder, tmp_path, capsys):
    trainer = with_template(tagged(stop_inside=False))(*load(folder))
    trainer.add_callback(tokparity.TokparityCallback(out=tmp_path / "out", **FEW_FILE_CHECKS))
    with pytest.raises(tokparity.CheckFailedError) as raised:
        trainer.train()
    report, printed = raised.value.report, capsys.readouterr().out
    assert (trainer.state.global_step, SECRET in printed, SECRET in str(raised.value)) == (0, True, False)
    assert "assistant\\n⟦the town is near⟧<|close|>" in printed
    assert ">⟦the town is near⟧</mark>" in report._repr_html_()
    console = Console(force_terminal=True, color_system="standard", no_color=False)
    with console.capture() as captured:
        print_report(console, report._verdict)
    assert "\x1b[30;42m⟦the town is near⟧\x1b[0m" in captured.get()

    assert command("publish", tmp_path / "out", "--site", tmp_path / "site").code == 0
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if re.search(f"{SECRET}|town", path.read_text())] == [tmp_path / "out/report.json"]
    assert "<|open|>assistant…⟦…⟧<|close|>" in (tmp_path / "out/report.md").read_text()
    assert "generation block" in command("explain", "stop-masked", cwd=tmp_path).out


def test_known_and_strict(folder):
    known = [{"code": "bos-twice", "reason": "it is served so"}]
    report = tokparity.check(by_hand(add_special_tokens=True)(*load(folder)), known=known, **FEW_FILE_CHECKS)
    assert (report.ok, [finding.status for finding in report.findings], report.stale) == (True, ["known"], ())
    assert not tokparity.check(cut_to_the_median(*load(folder)), strict=True, **FEW_FILE_CHECKS).ok


def test_bad_arguments(folder):
    model, tokenizer = load(folder)
    with pytest.raises(tokparity.TokparityError, match='Did you mean "strict"'):
        tokparity.TokparityCallback(stirct=True)
    with pytest.raises(tokparity.TokparityError, match="processing_class"):
        tokparity.check(plain(model, None, rows(tokenizer)))
    with pytest.raises(tokparity.TokparityError, match="A trainer has its own model"):
        tokparity.check(plain(model, tokenizer, rows(tokenizer)), model=model)


def test_two_ranks(folder):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    median = sorted(len(row["input_ids"]) for row in rows(load(folder)[1]))[8]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [sys.executable, *launcher, trainers.__file__, folder, str(median)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    for rank in (0, 1):
        results = json.loads(Path(f"{folder}-rank{rank}.json").read_text())
        for without, with_callback in (results["indexed"], results["stream"]):
            assert (len(without[0]), without) == (3, with_callback)
        assert (results["broken indexed"], results["broken stream"]) == ([0, "bos-twice"], [2, "bos-twice"])
    assert (done.stdout.count("[stop-missing]"), done.stdout.count("[bos-twice]")) == (2, 2)  # once for each run


def test_the_manual_has_each_rule():
    page = (ROOT / "docs/checks.md").read_text()
    assert [name for name, rule in CHECKS.items() if f"| `{name}` | {rule.__doc__} |" not in page] == []
