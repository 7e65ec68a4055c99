"""Downloading from the hub, against a server on the loopback interface."""

import os
import shutil
import socket
import ssl
import subprocess
import sys
from unittest import mock

import pytest
import sentencepiece
from huggingface_hub.utils import _http

from mock_hub import Hub, serving
from releases import EOS, byte_level, unigram, write_gguf
from running import check, tokparity, write_models
from tokparity.fetching.remote import url_of

pytestmark = pytest.mark.slow

ONE_CELL = ("--backend", "files", "-k", "special.roles")


def faulty():
    release = byte_level()
    release.config["bos_token_id"] = release.id(EOS)
    return release.files


@pytest.fixture
def gguf_file(tmp_path):
    return {"x.gguf": write_gguf(tmp_path / "x.gguf", byte_level().gguf).read_bytes()}


def test_one_answer_gives_the_commit_and_the_files(tmp_path, hub):
    hub.push(byte_level().files)
    assert check(tmp_path, "o/m", *ONE_CELL, **hub.variables).code == 0
    new = hub.push(faulty())
    for options in ([], ["--offline"], ["--revision", new]):
        run = check(tmp_path, "o/m", *ONE_CELL, *options, **hub.variables)
        assert (run.code, run.report["models"]["m"]["revision"]) == (1, new)
    assert hub.asked("/api/models") == ["/api/models/o/m"] * 2


def test_a_failed_request_is_named_and_never_answered_from_an_old_download(tmp_path, hub):
    old = hub.push(byte_level().files)
    check(tmp_path, "o/m", *ONE_CELL, **hub.variables)
    new = hub.push(faulty())
    for hub.refusals, words in (
        ({"/api/": 429}, "asking for the list of files of main: the hub's rate limit was reached"),
        ({"/config.json": 403}, f"asking for config.json at {new[:7]}: the hub refused it (HTTP 403)"),
    ):
        run = check(tmp_path, "o/m", *ONE_CELL, **hub.variables)
        assert (run.code, words in run.out) == (2, True), run.out
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        closed = hub.variables | {"HF_ENDPOINT": f"http://127.0.0.1:{unanswered.getsockname()[1]}"}
        assert "add --offline" in check(tmp_path, "o/m", *ONE_CELL, **closed).out
        assert check(tmp_path, "o/m", *ONE_CELL, "--offline", **closed).report["models"]["m"]["revision"] == old


@pytest.mark.skipif(not hasattr(_http, "parse_ratelimit_headers"), reason="this client does not read the header")
def test_a_rate_limit_is_waited_out(tmp_path, hub, gguf_file):
    hub.push(byte_level().files | gguf_file)
    hub.limited = {"/api/": 100, "x.gguf": 200}
    with mock.patch.object(_http, "time") as clock:
        run = check(tmp_path, "o/m", "--gguf", "hf://o/m/x.gguf", "-k", "loading.files", **hub.variables)
    assert run.code == 0
    assert [call.args[0] // 100 for call in clock.sleep.call_args_list] == [1, 2]


@pytest.mark.parametrize("lost", ["hf/hub/*/snapshots/*/generation_config.json", "cache/hub/listings/*"])
def test_a_partial_download_is_refused_offline_and_completed_online(tmp_path, hub, lost):
    commit = hub.push(byte_level().files)
    check(tmp_path, "o/m", *ONE_CELL, **hub.variables)
    (path := next(tmp_path.glob(lost))).unlink()
    run = check(tmp_path, "o/m", *ONE_CELL, "--offline", **hub.variables)
    assert (run.code, "not in the cache" in run.out) == (2, True)
    assert (check(tmp_path, "o/m", *ONE_CELL, "--revision", commit, **hub.variables).code, path.exists()) == (0, True)


def test_the_offline_variable_of_transformers_counts(tmp_path, hub, monkeypatch):
    hub.push(byte_level().files)
    check(tmp_path, "o/m", *ONE_CELL, **hub.variables)
    hub.requests.clear()
    with monkeypatch.context() as patch:
        patch.setenv("TRANSFORMERS_OFFLINE", "1")
        code = check(tmp_path, "o/m", *ONE_CELL, **hub.variables).code
    tokparity("--version")  # which has the client read its variables again
    assert (code, hub.requests) == (0, [])


def test_a_refused_model_is_one_message_and_the_others_are_checked(tmp_path, hub):
    hub.refusals = {"/": 403}
    write_models(tmp_path, [{"name": "gated", "hf": "a/b", "revision": "v2"}, byte_level().write(tmp_path / "m")])
    run = check(tmp_path, *ONE_CELL, HF_TOKEN="hf_test", **hub.variables)
    assert run.code == 2
    assert run.out.count("a/b") == 1
    assert (
        "ERROR  gated: a/b: asking for the list of files of v2: the hub refused it (HTTP 403). Check the name; "
        "for a gated or private model, accept its terms and set HF_TOKEN."
    ) in run.out
    assert ("/api/models/a/b/revision/v2", "Bearer hf_test") in hub.requests
    assert run.cell("m", "files", "special.roles")["status"] == "pass"
    assert "no folder of that name" in check(tmp_path, "my-tun", **hub.variables).out
    assert "goes in --revision" in check(tmp_path, "a/b@v2", **hub.variables).out


def test_a_tokenizer_with_two_sentencepiece_models_is_downloaded_whole(tmp_path, hub):
    proto = unigram().files["tokenizer.model"]
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto)
    pieces = [*map(processor.id_to_piece, range(len(processor))), "<pad>"]
    files = {"source.spm": proto, "target.spm": proto, "vocab.json": {text: at for at, text in enumerate(pieces)}}
    hub.push(files | {"tokenizer_config.json": {"tokenizer_class": "MarianTokenizer"}})
    run = check(tmp_path, "o/m", "--backend", "hf", "-k", "loading.engine", **hub.variables)
    assert run.cell("m", "hf", "loading.engine")["status"] == "pass"


def test_exl2_may_name_a_branch(tmp_path, hub):
    hub.push({"README.md": b"See the branches."}, "o/q")
    quantized = byte_level()
    quantized.config["vocab_size"] = 600
    hub.push(quantized.files, "o/q", "4.0bpw")
    write_models(tmp_path, [byte_level().write(tmp_path / "m") | {"exl2": "o/q@4.0bpw"}])
    (finding,) = check(tmp_path, "-k", "special.rows", **hub.variables).findings()
    assert (finding["code"], finding["place"]["file"]) == ("no-embedding-row", "exl2/config.json")


def test_a_revision_applies_to_a_gguf_on_the_hub_and_to_no_other(tmp_path, hub, gguf_file):
    hub.push(gguf_file, branch="refs/pr/3")
    assert check(tmp_path, "hf://o/m/x.gguf", "--revision", "refs/pr/3", *ONE_CELL, **hub.variables).code == 0
    assert check(tmp_path, "hf://o/m/x.gguf", "--revision", "nosuch", *ONE_CELL, **hub.variables).code == 2
    for source in ("x.gguf", "hf://o/m@v1/x.gguf", f"{hub.url}/o/m/resolve/main/x.gguf"):
        run = check(tmp_path, source, "--revision", "v2", **hub.variables)
        assert (run.code, f"--revision does not apply to {source}" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        ("hf://models/o/m/x.gguf", "/o/m/resolve/main/x.gguf"),
        ("hf://models/m/x.gguf", "/models/m/resolve/main/x.gguf"),
        ("hf://datasets/o/m@v1/a/x.gguf", "/datasets/o/m/resolve/v1/a/x.gguf"),
        ("hf://o/m@refs%2Fpr%2F3/x.gguf", "/o/m/resolve/refs%2Fpr%2F3/x.gguf"),
        ("hf://o/m@refs/pr/3/x.gguf", "/o/m/resolve/refs%2Fpr%2F3/x.gguf"),
        ("http://127.0.0.1:1/o/m/blob/main/blob/x.gguf", "/o/m/resolve/main/blob/x.gguf"),
        ("http://127.0.0.1:1/o/m/resolve/main/blob/x.gguf", "/o/m/resolve/main/blob/x.gguf"),
        ("http://127.0.0.1:2/o/m/blob/main/x.gguf", "/o/m/blob/main/x.gguf"),
    ],
)
def test_the_forms_of_a_file_on_the_hub(monkeypatch, source, ending):
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", "http://127.0.0.1:1")
    assert "/" + url_of(source).split("/", 3)[3] == ending


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
@pytest.mark.skipif(not hasattr(_http, "close_session"), reason="this client reads another variable")
def test_a_certificate_of_ones_own(tmp_path, gguf_file, monkeypatch):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out own.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    context, hub = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Hub(tmp_path)
    context.load_cert_chain(tmp_path / "own.pem", tmp_path / "key.pem")
    hub.socket = context.wrap_socket(hub.socket, server_side=True)
    hub.push(byte_level().files | gguf_file)
    variables = hub.variables | {"HF_ENDPOINT": hub.url.replace("http", "https")}
    with serving(hub):
        for source in ("o/m", "hf://o/m/x.gguf"):
            assert "SSL_CERT_FILE" in tokparity("stops", source, "--format", "json", **variables).err
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
        _http.close_session()
        run = tokparity("stops", "hf://o/m/x.gguf", "--format", "json", **variables)
        _http.close_session()
    assert run.code == 0, run.err


def test_the_hubs_cache_stays_sound_for_other_programs(tmp_path, hub, gguf_file):
    def client(program):
        command = [sys.executable, "-c", f"from huggingface_hub import hf_hub_download, scan_cache_dir; {program}"]
        return subprocess.run(command, env=os.environ | hub.variables, capture_output=True, text=True)

    hub.push(gguf_file, "o/q")
    assert client("hf_hub_download('o/q', 'x.gguf')").returncode == 0
    stored = {path: path.is_file() and path.read_bytes() for path in (tmp_path / "hf").rglob("*")}
    hub.push(gguf_file | {"README.md": b"new"}, "o/q")
    hub.push(gguf_file, "o/never")
    for repo, options in (("o/q", []), ("o/never", []), ("o/never", ["--offline"])):
        assert check(tmp_path, repo, "-k", "loading.files", *options, **hub.variables).code == 0
    assert {path: path.is_file() and path.read_bytes() for path in (tmp_path / "hf").rglob("*")} == stored

    hub.push(byte_level().files)
    assert check(tmp_path, "o/m", *ONE_CELL, **hub.variables).code == 0
    done = client("hf_hub_download('o/q', 'x.gguf', local_files_only=True); print(scan_cache_dir().warnings)")
    assert done.stdout == "[]\n", done.stderr


def test_transformers_chooses_the_class_as_it_does_for_the_hub_id(tmp_path, hub):
    auto = pytest.importorskip("transformers.models.auto.tokenization_auto")
    if not (patterns := getattr(auto, "MODEL_IDS_TO_TOKENIZERS_BACKEND", None)):
        pytest.skip("this version of transformers treats all hub ids alike")
    release = byte_level()
    release.config["model_type"] = "gpt2"
    release.tokenizer_config.update(tokenizer_class="GPT2Tokenizer", unk_token=EOS)
    for repo, alarms in (("o/m", {"class-overrides-pipeline": "fail"}), (patterns[0].replace("*", "x"), {})):
        hub.push(release.files, repo)
        assert check(tmp_path, repo, "--backend", "hf", "-k", "chat.ids", **hub.variables).alarms() == alarms
