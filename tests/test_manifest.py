import pytest

from releases import byte_level
from tokparity.backends.registry import kinds
from tokparity.config.manifest import load_manifest
from tokparity.config.plan import Plan
from tokparity.core.errors import TokparityError
from tokparity.fetching.sources import fetch_release

START = "models:\n  - name: m\n    hf: owner/repo\n"
FULL = """\
backends:
  second: {kind: hf}
models:
  - &first
    name: 007
    hf: ./é model
    gguf: [convert, a/x.gguf, b/x.gguf, y.gguf]
    use: chat
    expect: {bos: <|im_start|>, eos: 2, pad: null, stops: [no]}
    known:
      - {backend: second, code: some-code, reason: because}
  - <<: *first
    name: other
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "models.yaml").write_bytes(text.encode(encoding))
    return load_manifest(tmp_path / "models.yaml", kinds=kinds())


def test_values_stay_as_they_were_typed(tmp_path):
    first, other = load(tmp_path, FULL).contents.models
    assert (first.name, first.use, first.expect.eos, first.expect.stops) == ("007", ("chat",), "2", ("no",))
    assert first.expect.model_fields_set == {"bos", "eos", "pad", "stops"}
    assert other == first.model_copy(update={"name": "other"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(tmp_path, encoding):
    assert load(tmp_path, FULL.replace("\n", "\r\n"), encoding) == load(tmp_path, FULL)


@pytest.mark.parametrize(
    "text",
    [
        "models:\n  - name:\tm\t\n    hf: owner/repo\t# a tab\n",
        START + "    gguf: ~\n    known:\n    expect:\n    trust_remote_code:\nbackends:\n",
        "defaults: &usual {hf: owner/repo}\nmodels:\n  - {<<: *usual, name: m}\n",
        "x-é:\n  - &repo owner/repo\nmodels:\n  - {hf: *repo, name: 'm'}\n",
        "%YAML 1.2\n---\n" + START + "...\n",
    ],
)
def test_harmless_forms_read_as_the_clean_one(tmp_path, text):
    assert load(tmp_path, text).contents.model_dump() == load(tmp_path, START).contents.model_dump()


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    byte_level().write(tmp_path / "mes modèles")
    (entry,) = load(tmp_path, "models: [{name: m, hf: ~/mes modèles}]").contents.models
    assert fetch_release(entry, None, tmp_path / "elsewhere", offline=True).vocabulary.size == 606


def test_each_further_gguf_is_a_row(tmp_path):
    rows = Plan(manifest=load(tmp_path, FULL), only=("007",)).rows
    assert [row.name for row in rows] == ["007", "007+a/x.gguf", "007+b/x.gguf", "007+y.gguf"]
    assert rows[0].columns[-1].name == "second"
    assert [column.name for column in rows[1].columns] == ["gguf", "gguf-native"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "    ggfu: convert\n", ':4: unknown key "ggfu" in model "m". Did you mean "gguf"?'),
        (START + "    expect: {eso: x}\n", ':4: unknown key "eso" in model "m". Did you mean "eos"?'),
        ("model:\n  - name: m\n", ':1: unknown key "model". Did you mean "models"?'),
        ("models:\n  - hf: a/b\n", ':2: "name" is missing'),
        ("models:\n  - name: m\n", ':2: model "m" needs "hf" or "gguf"'),
        ("models:\n  - name: m\n    gguf: convert\n", ':2: "gguf: convert" in model "m" needs "hf"'),
        (START + "  - name: m\n    hf: a/b\n", ':4: the name "m" is already used at'),
        (START + "    hf: a/b\n", ':4: "hf" is already set on line 3'),
        (START + "    backends: [hf, llama]\n", ':4: unknown backend "llama"'),
        (START + "    use: talking\n", ':4: "use" in model "m" is \'talking\''),
        (START + "    expect:\n      bos: [CLS]\n", ':5: "bos" in model "m" must be one piece of text'),
        (START + "    known:\n      - {code: x}\n", ':5: "reason" is missing'),
        (START + "backends:\n  hf: {kind: hf}\n", ':5: "hf" cannot name a new backend'),
        (START + "\tgguf: x\n", "Indent with spaces, not tabs"),
        (START.replace("name: ", "name:\xa0"), "Line 2 has a no-break space"),
        (START + "    gguf: Convert\n", ':4: there is no file "Convert". Did you mean "convert"?'),
        ("models: &a [*a]\n", "alias"),
        ("", ':1: expected "models:"'),
    ],
)
def test_errors_name_the_line(tmp_path, text, message):
    with pytest.raises(TokparityError) as raised:
        load(tmp_path, text)
    assert str(raised.value).startswith(str(tmp_path / "models.yaml"))
    assert message in str(raised.value)
