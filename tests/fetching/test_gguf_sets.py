"""A folder, a glob or a hub repository of quantisations."""

import shlex

import numpy as np
import pytest

from releases import EOS, byte_level, write_gguf
from running import FAST, check, tokparity, write_models
from tokparity.config.manifest import single_model
from tokparity.config.plan import Plan
from tokparity.config.selection import chosen_manifest
from tokparity.core.errors import TokparityError

pytestmark = pytest.mark.slow

FILES_ONLY = ("--backend", "files", "-k", "loading.files")
NAMES = ["Q8/m-Q8-00001-of-00002.gguf", "m-Q4_0.gguf", "m-Q4_K.gguf"]
WEIGHTS = {"token_embd.weight": np.ones((606, 32), np.float32), "other": np.ones(32, np.float32)}


@pytest.fixture
def quants(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "quants" / "Q8").mkdir(parents=True)
    write_gguf(folder / "m-Q8.gguf", byte_level().gguf, tensors=WEIGHTS, split_max_tensors=1)
    for name in NAMES[1:]:
        write_gguf(folder.parent / name, byte_level().gguf, tensors=WEIGHTS)
    write_gguf(folder.parent / "mmproj-Q4.gguf", {"clip.has_vision_encoder": True})
    write_gguf(folder.parent / "imatrix.gguf", {"general.type": "imatrix"})
    (folder.parent / "README.md").write_text("A card.")
    (folder.parent / "config.json").write_text('{"model_type": "llama"}')
    return folder.parent


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rows(model, *gguf, name=None, **options):
    plan = Plan(manifest=chosen_manifest(model, None, gguf=gguf, revision=None, name=name, **options)).checked()
    return {row.name: row.gguf for row in plan.rows}


def named(entry, names):
    return {f"{entry}+{name}": f"quants/{name}" for name in names}


def test_each_model_in_a_folder_or_a_glob_has_a_row_of_its_own_name(quants):
    assert rows("./quants") == rows("quants/*") == rows("quants/**/*.gguf") == named("quants", NAMES)
    assert rows("./quants/*Q4*.gguf") == rows("quants/m-Q4_?.gguf") == named("quants", NAMES[1:])
    assert rows("quants/*/*00002-of*") == named("quants", NAMES[:1])
    assert rows("quants/*Q4*", name="mine") == named("mine", NAMES[1:])
    expanded = sorted(str(path.relative_to(quants.parent)) for path in quants.rglob("*.gguf"))
    assert rows(*expanded, globbed=True) == named("quants", NAMES)
    write_gguf(quants / "A-first.gguf", byte_level().gguf)
    assert rows("quants") == named("quants", ["A-first.gguf", *NAMES])


def test_the_source_has_its_own_row_and_listed_files_keep_their_names(quants):
    byte_level().write(quants.parent / "m")
    assert rows("m", "./quants") == {"m": None} | named("m", NAMES)
    one, two = (f"quants/{name}" for name in NAMES[1:])
    assert rows("m", one, two) == {"m": one, "m+m-Q4_K.gguf": two}
    assert rows(one, two) == {"m-Q4_0.gguf": one, "m-Q4_0.gguf+m-Q4_K.gguf": two}
    assert rows("m", one, "quants/*Q4*") == {"m": one, f"m+{two}": two}
    source, *others = Plan(manifest=single_model("m", ("quants",), None)).rows
    assert "hf" in (column.name for column in source.columns)
    assert {column.name for row in others for column in row.columns} == {"gguf", "gguf-native"}


def test_a_file_whose_name_reads_as_a_glob_is_that_file(quants):
    for name in ("m-Q4_[0K].gguf", "*.gguf"):
        write_gguf(quants / name, byte_level().gguf)
        assert rows(f"quants/{name}") == {name: f"quants/{name}"}
    quants.rename("q[1]")
    assert list(rows("q[1]/*_0.gguf")) == ["q[1]+m-Q4_0.gguf"]


def test_a_set_with_no_model_in_it_is_an_error_of_its_entry(tmp_path, quants):
    for source in ("quants/*Q5*.gguf", "quants/mmproj*"):
        with pytest.raises(TokparityError, match="no GGUF of a language model is there"):
            rows(source)
    (tmp_path / "empty").mkdir()
    write_models(tmp_path, [{"name": "a", "gguf": "empty"}, {"name": "b", "hf": "quants"}])
    run = check(tmp_path, *FILES_ONLY)
    assert {cell["model"]: cell["status"] for cell in run.cells()} == {"a": "error"} | dict.fromkeys(
        named("b", NAMES), "pass"
    )
    assert (run.code, "empty: no GGUF" in run.out) == (2, True)


def test_a_model_that_has_lost_its_tokenizer_is_not_taken_for_a_folder_of_ggufs(tmp_path, quants):
    (quants / "model.safetensors").touch()
    run = check(tmp_path, "quants", *FILES_ONLY)
    assert (run.code, "no tokenizer here" in run.out) == (2, True)


def test_commands_that_take_one_gguf_list_them(tmp_path, quants):
    run = tokparity("stops", "quants", "--format", "json")
    assert (run.code, all(f"quants/{name}" in run.err for name in NAMES)) == (2, True)
    assert tokparity("stops", "quants/Q8", "--format", "json").code == 0
    path = write_models(tmp_path, [{"name": "q", "gguf": "quants"}])
    assert "q+m-Q4_0.gguf" in tokparity("stops", "q", "--models", path, "--format", "json").err
    assert tokparity("stops", "q+m-Q4_0.gguf", "--models", path, "--format", "json").code == 0


def test_a_repository_of_ggufs_is_checked_by_its_headers(tmp_path, hub, quants):
    big = write_gguf(tmp_path / "big.gguf", byte_level().gguf, tensors={"big": np.ones(2**22, np.float32)})
    old = hub.push(files_of(quants) | {"big.gguf": big.read_bytes()}, "o/q", "v1")
    new = hub.push(files_of(quants), "o/q")
    run = check(tmp_path, "o/q", "--revision", "v1", *FILES_ONLY, **hub.variables)
    assert (run.code, set(run.report["models"])) == (0, set(named("q", [*NAMES, "big.gguf"])))
    assert (run.report["models"]["q+big.gguf"]["revision"], hub.sent < 3 * 2**20) == (old, True)
    online = check(tmp_path, "o/q", *FILES_ONLY, "--jobs", "2", **hub.variables)
    assert hub.asked("/api/") == ["/api/models/o/q/revision/v1", "/api/models/o/q"]
    hub.requests.clear()
    offline = check(tmp_path, "o/q", *FILES_ONLY, "--offline", **hub.variables)
    assert (offline.code, offline.outcomes(), hub.requests) == (0, online.outcomes(), [])
    assert {info["gguf"] for info in offline.report["models"].values()} == {f"hf://o/q@{new}/{n}" for n in NAMES}


def test_a_source_is_compared_with_part_or_all_of_a_repository(tmp_path, hub, quants):
    hub.push(byte_level().files | {"own.gguf": (quants / NAMES[1]).read_bytes()})
    hub.push(files_of(quants), "o/q", "v1")
    sources = {"a": ("o/q@v1", NAMES), "b": ("hf://o/q@v1/*Q4*", NAMES[1:]), "c": ("hf://o/q@v1/Q8", NAMES[:1])}
    entries = [{"name": name, "hf": "o/m", "gguf": source} for name, (source, _) in sources.items()]
    write_models(tmp_path, entries)
    run = check(tmp_path, *FILES_ONLY, **hub.variables)
    assert list(run.report["models"]) == [
        row for name, (_, names) in sources.items() for row in (name, *named(name, names))
    ]
    assert (run.code, "own.gguf: add o/m to `gguf:`" in run.report["models"]["a"]["unchecked"]) == (0, True)
    assert "no GGUF of a" in check(tmp_path, "o/m", "--gguf", "hf://o/q@v1/*Q5*", **hub.variables).err
    assert "There is no such folder either" in check(tmp_path, "o/m", "--gguf", "o/typo", **hub.variables).err


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("Q4_K_M", "m-Q4_K_M.gguf"),
        ("latest", "m-Q4_K_M.gguf"),
        ("f16", "m.F16.gguf"),
        ("Q8", NAMES[0]),
        ("m-Q4_0.gguf", "m-Q4_0.gguf"),
    ],
)
def test_a_quantisation_is_named_as_in_llama_cpp_and_ollama(tmp_path, hub, quants, tag, expected):
    others = dict.fromkeys(("m-Q4_K_M.gguf", "m.F16.gguf", "m-BF16.gguf"), (quants / NAMES[1]).read_bytes())
    hub.push(files_of(quants) | others, "o/q")
    hub.push(byte_level().files)
    alone = check(tmp_path, f"o/q:{tag}", *FILES_ONLY, **hub.variables)
    assert (alone.code, list(alone.report["models"])) == (0, [f"q+{expected}"])
    compared = check(tmp_path, "o/m", "--gguf", f"o/q:{tag}", *FILES_ONLY, **hub.variables)
    assert (compared.code, list(compared.report["models"])) == (0, ["m", f"m+{expected}"])


def test_a_quantisation_that_is_not_there_is_answered_with_those_that_are(tmp_path, hub, quants):
    hub.push(files_of(quants), "o/q", "v1")
    run = check(tmp_path, "o/q:Q5_0", "--revision", "v1", **hub.variables)
    assert (run.code, "no GGUF has Q5_0 in its name" in run.err, "m-Q4_K.gguf" in run.err) == (2, True, True)


def test_a_repository_of_over_a_thousand_files_is_listed_whole(tmp_path, hub, quants):
    hub.push({f"notes/{number}.txt": b"" for number in range(1500)} | files_of(quants), "o/q")
    assert list(check(tmp_path, "o/q", *FILES_ONLY, **hub.variables).report["models"]) == list(named("q", NAMES))


def test_ollamas_files_hold_for_every_gguf_of_a_repository(tmp_path, hub, quants):
    hub.push(files_of(quants) | {"params": {"stop": ["\n"]}}, "o/q")
    run = check(tmp_path, "o/q", "--backend", "files", "-k", "chat.modelfile", **hub.variables)
    assert [cell["status"] for cell in run.cells()] == ["fail"] * 3
    assert check(tmp_path, *shlex.split(run.findings()[0]["reproduce"])[2:], **hub.variables).code == 1


def test_the_advice_for_a_folder_can_be_run(tmp_path, quants):
    byte_level().write(tmp_path / "m")
    write_gguf(quants / "stale.gguf", byte_level().gguf | {"tokenizer.ggml.pre": "llama-bpe"})
    alone = check(tmp_path, "quants", *FILES_ONLY)
    assert "check that model, with --gguf quants" in alone.report["models"]["quants+stale.gguf"]["unchecked"][0]
    run = check(tmp_path, "m", "--gguf", "quants", *FAST, "-k", "parity.text or loading.files")
    assert {cell["model"] for cell in run.cells() if cell["status"] == "fail"} == {"m+stale.gguf"}
    assert not any("none was given" in line for line in run.report["models"]["m"]["unchecked"])
    assert run.findings("m+stale.gguf")[0]["reproduce"] == r"tokparity diff m $'\n ' --gguf quants/stale.gguf"


def test_a_glob_that_the_shell_has_expanded(tmp_path, quants):
    words = sorted(f"quants/{path.name}" for path in quants.glob("*.gguf"))
    assert list(check(tmp_path, *words, *FILES_ONLY).report["models"]) == list(named("quants", NAMES[1:]))
    byte_level().write(tmp_path / "m")
    run = check(tmp_path, "m", "--gguf", *words, *FILES_ONLY)
    assert list(run.report["models"]) == ["m", *named("m", NAMES[1:])]


@pytest.mark.parametrize("given", [["."], ["m-Q4_0.gguf", "m-Q4_K.gguf"], []])
def test_the_next_command_repairs_the_folder_that_one_is_in(quants, given):
    release = byte_level()
    write_gguf(quants / NAMES[1], release.gguf | {"tokenizer.ggml.eos_token_id": release.id(EOS)}, tensors=WEIGHTS)
    assert tokparity("init", cwd=quants).code == 0
    run = check(quants, *given, *FAST)
    fixing = shlex.split(run.out.splitlines()[-1])[2:]
    assert (run.code, fixing[0], tokparity(*fixing, cwd=quants).code) == (1, "fix", 0)
    assert check(quants, fixing[-1], *FAST).code == 0


def test_what_is_accepted_for_a_folder_holds_for_each_of_its_files(quants):
    for name in NAMES[1:]:
        write_gguf(quants / name, byte_level().gguf, tensors={"token_embd.weight": np.ones((9, 32), np.float32)})
    rows_only = ("--backend", "files", "-k", "special.rows")
    tokparity("init", cwd=quants)
    (code,) = check(quants, *rows_only).alarms()
    assert tokparity("accept", code, "--reason", "a test", cwd=quants).code == 0
    for run in (check(quants, *rows_only), check(quants.parent, "quants", *rows_only)):
        assert [cell["status"] for cell in run.cells()] == ["pass", "known", "known"]
