"""Which of two templates Ollama runs, by its version."""

import pytest

from agent import agent
from modelfiles import AGENT, MESSAGES, modelfile
from planting import Cases
from releases import CLOSE, byte_level
from tokparity.backends.registry import Column
from tokparity.checks.modelfile.choice import prefers_jinja

cases = Cases("--backend", "files", "-k", "chat.modelfile")
HERE = "files chat.modelfile"
FOREIGN = MESSAGES.replace(CLOSE, "<|eot_id|>")


@cases.fault(
    {"modelfile-template-unused": "note", "modelfile-marker-foreign": "warn", "modelfile-tools-missing": "warn"},
    HERE, "only older versions run the Modelfile's", base=agent, blame="engine",
)  # fmt: skip
def is_wrong_and_passed_over(r):
    r.files["Modelfile"] = modelfile(FOREIGN)


@cases.fault({"modelfile-marker-foreign": "fail"}, HERE, base=agent)
def is_wrong_and_a_parser_keeps_it_in_use(r):
    r.files["Modelfile"] = modelfile(FOREIGN, more="PARSER qwen3")


@cases.fault({"modelfile-marker-foreign": "fail"}, HERE, base=byte_level)
def is_wrong_and_does_as_much_as_the_jinja(r):
    r.files["Modelfile"] = modelfile(FOREIGN)


@cases.fault({"modelfile-tools-missing": "warn"}, HERE, "does not: Ollama refuses", base=agent)
def lacks_tools_and_is_kept_for_its_other_features(r):
    reasoning = "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}"
    r.files["Modelfile"] = modelfile("{{ .Suffix }}" + MESSAGES.replace("{{ .Content }}", reasoning))


def with_ollama(monkeypatch, version):
    real = Column.version.fget
    monkeypatch.setattr(Column, "version", property(lambda self: version if self.name == "ollama" else real(self)))


@pytest.mark.parametrize("version", [None, "0.32.15"])
def test_the_current_rules_hold_with_a_new_version_or_none(tmp_path, monkeypatch, version):
    with_ollama(monkeypatch, version)
    run = cases.run(tmp_path)
    for case in cases:
        case.verify(run)


def test_an_old_version_always_runs_the_modelfiles_template(tmp_path, monkeypatch):
    with_ollama(monkeypatch, "0.24.0")
    run = cases.run(tmp_path)
    assert run.alarms("is_wrong_and_passed_over")["modelfile-marker-foreign"] == "fail"
    assert "modelfile-template-unused" not in run.out


@pytest.mark.parametrize(
    ("jinja", "go", "expected"),
    [
        ("{{ tools }}", MESSAGES, True),
        ("{{ messages }}", MESSAGES, False),
        ("<think></think>", "{{ .Tools }}", False),
        ("{{ tools }} <think></think>", '{{ .Tools }}{{ .ToolCalls }}{{ eq .Role "tool" }}', False),
        ("tool_calls tool_response <think></think>", '{{ .Tools }}{{ .ToolCalls }}{{ eq .Role "tool" }}', True),
        ("tool_calls tool_response <think></think>", AGENT, True),
        ("tool_calls tool_response <think></think>", AGENT + "tool_response", False),
    ],
)
def test_the_choice_follows_ollamas_source(jinja, go, expected):
    assert prefers_jinja(jinja, go) == expected
