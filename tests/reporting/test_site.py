"""The published site, as its reader meets it in Chromium."""

import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from agreement import MARKDOWN
from releases import CLOSE, EOS, TEMPLATE, byte_level
from reports import cell, finding, load, publish, save
from running import FAST, check, tokparity, write_models
from tokparity.backends.registry import kinds
from tokparity.core.results import Example

pytestmark = pytest.mark.slow

HOSTILE = "../<script>window.owned=1</script><img src=x onerror=owned=1>'\"|`\x1b[31m\u202e\0\ud800{{1}}]]>"
SPLIT = finding(
    "class-overrides-pipeline",
    cause="tokenizer_config.json: tokenizer_class is GPT2Tokenizer",
    reproduce="tokparity diff alpha text",
    examples=[
        Example(
            text="a \n\n1",
            expected=(5, 1116, 33),
            actual=(5, 198, 198, 33),
            expected_pieces=("a ", "\n\n", "1"),
            actual_pieces=("a ", "\n", "\n", "1"),
        )
    ],
)
STEADY = [
    cell("alpha exllamav2 parity.text"),
    cell("alpha exllamav2 eos.generation", status="skipped", reason="no CUDA device"),
    cell("beta hf parity.text"),
    cell("beta exllamav2 parity.text", finding("marker-flag", "warn")),
]
LONG = "DeepSeek_R1_Distill_Qwen_Instruct_Uncensored+DeepSeek_R1_Distill.gguf"
TOKEN = {"id": 2, "text": "<|a_long_name_for_the_end_of_a_turn|>"}
INFO = {
    "tokens": {"hf": {"roles": dict.fromkeys(("bos", "eos", "unk", "pad"), TOKEN), "stops": [TOKEN]}},
    "features": {"tools": "works", "pictures": "refused"},
    "settings": {"hf": {"Start it with": "--tool-call-parser hermes"}},
}
LAPTOP = {"width": 1280, "height": 720}
PHONE = {"width": 360, "height": 740}
LATER = "2026-01-02T00:00:00Z"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    first = save(folder / "1.json", cell("alpha hf parity.text"), *STEADY, versions={"hf": "4.57"})
    options = {"versions": {"hf": "5.0"}, "started": LATER, "info": INFO}
    second = save(folder / "2.json", cell("alpha hf parity.text", SPLIT), *STEADY, **options)
    return publish(folder, second, first, "--project", "https://example.org/tokparity")


def site_of(folder, *cells, **options):
    return publish(folder, save(folder / "in.json", *cells, **options))


def texts(locator):
    return [" ".join(text.split()) for text in locator.all_inner_texts()]


def shown_models(page):
    return texts(page.locator("#matrix tbody tr:visible th"))


def shown_findings(page):
    return texts(page.locator("#findings a:visible"))


def test_it_explains_itself_and_reads_without_javascript(site, visit):
    page = visit(site / "index.html", java_script_enabled=False)
    assert texts(page.locator("#matrix thead th"))[1:] == [
        "Release its own faults",
        "transformers 5.0",
        "ExLlamaV2 1.0",
    ]
    assert texts(page.locator("#matrix td a")) == ["fail tokens broken", "pass generation not run", "pass", "warn"]
    assert "fail ordinary use goes wrong" in texts(page.locator(".legend li"))
    assert page.get_by_role("link", name="tokparity").first.get_attribute("href") == "https://example.org/tokparity"
    assert not page.locator("#filters").is_visible()
    page.locator("td.fail").click()
    assert SPLIT.fix in page.locator(":target").inner_text()
    assert "--tool-call-parser hermes" in page.locator(".command").first.inner_text()
    page.get_by_role("link", name=SPLIT.summary).first.click()
    assert re.search(r"models/alpha.html#class-overrides-pipeline-\w+$", page.url)
    assert all(words in page.locator(":target").inner_text() for words in (SPLIT.cause, SPLIT.fix, "diff alpha text"))
    page.get_by_role("link", name="Chat templates").click()
    assert texts(page.locator("#matrix tbody tr").first.locator(":is(.pass, .skipped) > span")) == ["works", "refused"]


def test_a_models_page_opens_with_the_answer_and_commands_to_copy(tmp_path, visit):
    cells = [cell("m files chat.content", finding("part-dropped", "warn")), cell("m vllm reply.call")]
    cells += [cell("m mlx reply.call", finding("call-not-parsed", blame="engine")), cell("m gguf parity.text")]
    cells += [cell("m ollama reply.call", status="skipped"), cell("m ollama loading.engine")]
    info = INFO | {"gguf": "m.gguf", "flags": {"vllm": {"parsers": "--tool-call-parser hermes"}}}
    site = site_of(tmp_path, *cells, info=info)
    page = visit(site / "models/m.html", viewport=LAPTOP, permissions=["clipboard-read", "clipboard-write"])
    assert texts(page.locator(".answer tbody tr"))[-2:] == [
        "vLLM 1.0 pass not tried not tried not tried works not tried",
        "mlx-lm 1.0 fail not tried not tried not tried broken not tried the engine",
    ]
    button = page.locator(".copyable", has_text="vllm serve").first.get_by_role("button")
    assert button.bounding_box()["y"] < LAPTOP["height"]
    button.click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == "vllm serve m --tool-call-parser hermes"
    for link, words in (("Stop tokens", "Stop tokens and special tokens"), ("For a model card", "For a model card")):
        page.get_by_role("link", name=link).click()
        assert page.locator(":target").inner_text() == words
    assert all(words in page.locator(".preview").inner_text() for words in ("tools", "--tool-call-parser hermes"))
    assert texts(visit(site / "index.html").locator("#matrix td a")) == [
        *("warn has tools", "pass", "pass some checks not run tools not tried", "pass tools work", "fail tools broken")
    ]


def test_an_accepted_failure_is_a_failure(tmp_path, visit):
    accepted = {grade: finding(status="known", grade=grade, blame="engine") for grade in ("fail", "warn")}
    site = site_of(tmp_path, *(cell((grade, "gguf", "a.b"), one) for grade, one in accepted.items()))
    assert texts(visit(site / "index.html").locator("#matrix td .status")) == ["fail, known", "warn, known"]
    for query, shown in {"fail&backend=gguf": ["fail"], "warn": ["warn"], "known": ["fail", "warn"]}.items():
        page = visit(site / "index.html", f"?status={query}")
        assert shown_models(page) == shown_findings(page) == shown


def test_an_engines_page_gives_each_model_its_own_sentence(tmp_path, visit):
    flags = {"a": "hermes", "b": "granite4", "c": "hermes"}
    cells = [
        cell((name, "vllm", "a.b"), finding(summary=f"use {flag}", blame="engine")) for name, flag in flags.items()
    ]
    articles = visit(site_of(tmp_path, *cells) / "engines/vllm.html").locator("article")
    assert [texts(one.locator("h3, .names")) for one in articles.all()] == [
        ["fail use hermes", "a c"],
        ["fail use granite4", "b"],
    ]


def test_the_matrix_fits_a_laptop_and_keeps_libraries_behind_a_switch(tmp_path, visit):
    cells = [cell((LONG, name, "parity.text")) for name in kinds()]
    site = site_of(tmp_path, *cells, cell("n tokenizers a.b", finding(blame="engine")))
    page = visit(site / "index.html", viewport=LAPTOP)
    headings = page.locator("#matrix thead th:visible")
    assert headings.count() == 1 + sum(kind.is_deployed for kind in kinds().values())
    page.get_by_label("Show the reference libraries").check()
    assert headings.count() == 1 + len(kinds())
    assert page.locator("html").evaluate("element => element.scrollWidth") <= LAPTOP["width"]
    assert texts(visit(site / "index.html", "?status=fail").locator("#matrix td.fail:visible")) == ["fail"]


def test_what_was_not_run_can_be_found(tmp_path, visit):
    cells = [cell("a hf a.b"), cell("a vllm a.b"), cell("b hf a.b"), cell("b vllm a.b", status="skipped")]
    site = site_of(tmp_path, *cells, cell("c hf a.b"))
    assert shown_models(visit(site / "index.html", "?status=skipped&backend=vllm")) == ["b", "c"]


def test_the_top_links_keep_the_filter_and_features_find_a_hub_id(tmp_path, visit):
    site = site_of(tmp_path, cell("a hf a.b"), cell("b hf a.b"), info=INFO | {"source": "owner/name"})
    page = visit(site / "index.html", "?status=pass")
    page.get_by_label("Search").fill("b")
    for link in ("Engines", "Chat templates", "Models"):
        page.locator(".top").get_by_role("link", name=link).click()
        page.wait_for_load_state()
        assert (shown_models(page), page.evaluate("location.search")) == (["b"], "?status=pass&q=b")
    assert shown_models(visit(site / "features.html", "?q=owner/name")) == ["a", "b"]


def test_the_states_of_later_nights(tmp_path, visit):
    def night(day, *cells, **options):
        path = save(tmp_path / "night.json", *cells, started=f"2026-01-0{day}T00:00:00Z", **options)
        return visit(publish(tmp_path, path, "--keep-history") / "index.html")

    mended = [f"a{number} hf a.b" for number in range(12)]
    night(1, *(cell(place, finding()) for place in mended), cell("y hf a.b"), cell("z hf a.b"), cell("old hf a.b"))
    later = [*map(cell, mended), cell("y hf a.b", status="error"), cell("z hf a.b", SPLIT)]
    page = night(2, *later, versions={"hf": "2.0"})
    assert texts(page.locator(".history li:visible > :first-child")) == [
        "y in transformers: pass → error (a.b); transformers 1.0 → 2.0",
        "z in transformers: pass → fail (a.b); transformers 1.0 → 2.0",
    ]
    page.get_by_text("12 other changes").click()
    assert "Gone: the summary of reply-runs-on" in texts(page.locator(".history .change:visible"))
    page = night(3, cell("z hf a.b"), complete=False)
    assert texts(page.locator("h3.run")) == ["Run of 2026-01-03 00:00 UTC", "Run of 2026-01-02 00:00 UTC"]
    assert "cut short" in page.locator(".alert").inner_text()
    assert texts(page.locator("#matrix tbody tr"))[-3:] == [
        "old as of 2026-01-01 pass 1.0",
        "y as of 2026-01-02 error 2.0",
        "z cut short 1.0",
    ]


def words_in_bash(command):
    return subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"], text=True).split("\0")[:-1]


def test_the_commands_on_a_page_show_its_findings_again(tmp_path, hub, visit):
    release = byte_level()
    release.use_template(TEMPLATE.replace("in messages", "in messages if message.role != 'system'"))
    release.tokenizer_config["pad_token"] = CLOSE
    release.gguf["tokenizer.ggml.pre"] = "qwen2"
    entry = release.write(tmp_path / "local")
    hub.push(release.files | {"q.gguf": Path(entry["gguf"]).read_bytes()})
    write_models(tmp_path, [{"name": "m", "hf": "o/m", "gguf": "hf://o/m/q.gguf", "use": ["chat", "training"]}])
    check(tmp_path, *FAST, "-k", "chat.content or parity.text or special.padding", **hub.variables)
    page = visit(publish(tmp_path, tmp_path / "reports") / "models/m.html")
    commands = [words_in_bash(text)[1:] for text in page.locator(".finding .command").all_text_contents()]
    (tmp_path / "elsewhere").mkdir()
    shown = {}
    for words in commands:
        run = tokparity(
            *words, "--backend", "gguf", "--backend", "tokenizers", cwd=tmp_path / "elsewhere", **hub.variables
        )
        assert run.code in (0, 1), run.err
        shown.setdefault(words[0], run)
    assert ("pad-masks-turn-end" in shown["check"].out, shown["diff"].code) == (True, 1)
    assert ("Question" in shown["render"].out, "Rule" in shown["render"].out) == (True, False)


def test_a_fault_of_the_release_is_in_its_column_alone(tmp_path, visit):
    lost, own = finding("byte-tokens-missing", "warn"), finding("engine-crashes", blame="engine")
    engines = ("hf", "gguf", "tokenizers")
    cells = [
        cell((model, name, "a.b"), item)
        for model, item in (("a", lost), ("b", finding()), ("c", own))
        for name in engines
    ]
    cells += [cell(("d", name, "a.b"), *[finding()] * (name != "gguf")) for name in engines]
    cells += [cell(("f", name, "a.e"), finding(status="warn", blame="conversion")) for name in engines[1:]]
    cells += [
        cell("f hf a.b"),
        cell("f files a.b"),
        cell("e hf a.b", finding()),
        cell("e files a.d", finding(status="warn")),
    ]
    site = site_of(tmp_path, *cells, *(cell((model, "files", "a.c")) for model in "abcd"))
    page = visit(site / "index.html")
    page.get_by_label("Show the reference libraries").check()
    rows = [texts(row.locator("td")) for row in page.locator("#matrix tbody tr").all()]
    assert [[words.removesuffix(" stopping broken") for words in row] for row in rows] == [
        ["warn", "pass", "pass", "pass"],
        ["fail", *["fail see release"] * 3],
        ["pass", "fail", "fail", "fail"],
        ["pass", "fail", "pass", "fail"],
        ["warn", "fail", "\N{EN DASH}", "\N{EN DASH}"],
        ["pass", "pass", "warn", "warn"],
    ]
    page = visit(site / "engines/hf.html")
    assert (texts(page.locator("#own + article .names")), texts(page.locator("#releases ~ article .names"))) == (
        ["c"],
        ["d e"],
    )


def test_every_model_counts_with_its_own_version(tmp_path, visit):
    first = save(tmp_path / "1.json", cell("old hf a.b", finding()), cell("old gguf a.b"), versions={"hf": "4.57"})
    site = publish(
        tmp_path, first, save(tmp_path / "2.json", cell("new hf a.b"), versions={"hf": "5.0"}, started=LATER)
    )
    page = visit(site / "index.html")
    assert texts(page.locator("#headline"))[0].startswith("2 models: 1 with a failure 1 with no fault")
    assert texts(page.locator("#matrix thead th:visible"))[1:] == ["transformers several versions", "llama.cpp 1.0"]
    assert texts(page.locator("[data-backend=hf]")) == ["pass 5.0", "fail stopping broken 4.57"]
    models = load(site / "report.json")["models"]
    assert (list(models), models["old"]["versions"]) == (["new", "old"], {"gguf": "1.0", "hf": "4.57"})
    assert "| old | n/a | fail | pass |" in (site / "matrix.md").read_text()
    assert tokparity("gate", site, "--baseline", tmp_path / "baseline.json", "--update").code == 0


def test_pieces_line_up(site, visit):
    rows = visit(site / "models/alpha.html").locator(".pieces tr")
    assert rows.nth(0).locator("bdi").all_text_contents() == ["a␣", "↵↵", "1"]
    assert rows.nth(1).locator("bdi").all_text_contents() == ["a␣", "↵", "↵", "1"]
    assert len({rows.nth(row).locator(".piece").last.bounding_box()["x"] for row in (0, 1)}) == 1
    assert rows.nth(2).locator("td").all_text_contents() == ["", "", "differs", ""]


def test_a_filter_goes_by_the_grade_in_that_column(tmp_path, visit):
    cells = [cell("m hf a.b", finding(blame="engine")), cell("m gguf a.b", finding(status="warn", blame="engine"))]
    site = site_of(tmp_path, *cells)
    for query, shown in {"fail&backend=gguf": [], "warn&backend=gguf": ["m"], "fail&backend=hf": ["m"]}.items():
        page = visit(site / "index.html", f"?status={query}")
        assert shown_models(page) == shown_findings(page) == shown


def test_the_search_takes_names_first_and_sees_every_finding(tmp_path, visit):
    cells = [cell(f"m{at} hf a.b", finding(summary=f"llama.cpp fails {at}")) for at in range(70)]
    cells += [cell("Llama-3 hf a.b"), cell("gpt_oss hf a.b", finding(status="warn", cause="a rare_field"))]
    page = visit(site_of(tmp_path, *cells) / "index.html")
    expected = {"llama": ["Llama-3"], "GPT-OSS": ["gpt_oss"], "rare_field": [], "fails 69": ["m69"], "zz": []}
    for query, models in expected.items():
        page.get_by_label("Search").fill(query)
        assert (shown_models(page), shown_findings(page)) == (models, [name for name in models if name != "Llama-3"])


def test_the_view_follows_the_address(site, visit):
    page = visit(site / "index.html")
    page.get_by_label("Search").fill("alpha")
    page.get_by_role("link", name="How to read this").click()
    page.get_by_label("Search").fill("beta")
    page.go_back()
    assert (page.evaluate("location.search"), shown_models(page)) == ("?q=alpha", ["alpha"])
    page.get_by_label("Search").fill("")
    page.locator("[name=status]").select_option("pass")
    page.locator("[name=backend]").select_option("hf")
    page.locator("#matrix").get_by_role("link", name="beta").click()
    for move in (page.go_back, page.reload):
        move()
        assert (shown_models(page), page.locator("output").inner_text()) == (["beta"], "1 of 2 models")


def test_focus_stays_clear_of_the_header(tmp_path, visit):
    page = visit(site_of(tmp_path, *(cell(f"m{at} hf a.b") for at in range(40))) / "index.html")
    page.locator("#matrix tbody a").last.focus()
    for _ in range(60):
        page.keyboard.press("Shift+Tab")
        header = page.locator("#matrix thead th").last.bounding_box()
        assert page.locator(":focus").bounding_box()["y"] >= header["y"] + header["height"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_in_either_scheme(site, visit, scheme):
    def luminance(page, selector, name):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{name}")
        parts = [float(part) / (1 if "srgb" in colour else 255) for part in re.findall(r"[\d.]+", colour)]
        return sum(weight * part**2.2 for weight, part in zip((0.2126, 0.7152, 0.0722), parts, strict=True)) + 0.05

    for name in ("models/alpha.html", "features.html", "engines/hf.html", "index.html"):
        page = visit(site / name, viewport=PHONE, color_scheme=scheme)
        assert page.locator("html").evaluate("element => element.scrollWidth") <= 360
        assert (luminance(page, "body", "backgroundColor") < 0.2) == (scheme == "dark")
    for status in ("pass", "warn", "fail"):
        pair = luminance(page, f"td.{status} .status", "color"), luminance(page, f"td.{status}", "backgroundColor")
        assert max(pair) / min(pair) >= 4.5


def test_a_phone_shows_an_engine_with_its_stop_tokens_and_breaks_no_word(tmp_path, visit):
    site = site_of(tmp_path, cell((LONG, "hf", "a.b")), info=INFO)
    page = visit(next(site.glob("models/*.html")), viewport=PHONE)
    for box in (one.bounding_box() for one in page.locator(".tokens tbody :is(th, .piece)").all()):
        assert 0 <= box["x"] <= box["x"] + box["width"] <= PHONE["width"]
    lines_of_each_word = """name => [...name.childNodes].filter(node => node.data).map(node => {
        const range = new Range(); range.selectNode(node); return range.getClientRects().length })"""
    for name in (page.locator("h1 bdi"), visit(site / "index.html", viewport=PHONE).locator("#matrix bdi")):
        assert name.evaluate(lines_of_each_word) == [1] * 10


def test_the_history_of_real_runs(tmp_path, visit):
    def night(number, *options):
        check(tmp_path, *FAST, "-k", "eos.declared", *options)
        path = tmp_path / "reports/report.json"
        path.write_text(re.sub(r'"started":"[^"]*', f'"started":"2026-01-0{number}T00:00:00Z', path.read_text()))
        return visit(publish(tmp_path, path, "--keep-history") / "index.html")

    entries = [(release := byte_level()).write(tmp_path / name) for name in ("m", "other", "late")]
    write_models(tmp_path, entries[:2])
    assert texts(night(1).locator(".history li")) == []
    release.gguf["tokenizer.ggml.eos_token_id"] = release.id(EOS)
    write_models(tmp_path, [release.write(tmp_path / "m2") | {"name": "m"}, *entries[1:]])
    night(2)
    page = night(3, "--only", "other")
    assert texts(page.locator(".history li > :first-child")) == [
        "m in llama.cpp: pass → fail (eos.declared)",
        "late is new: pass",
    ]
    assert shown_models(page) == ["late as of 2026-01-02", "m as of 2026-01-02", "other"]
    page.locator(".history .change a").click()
    assert "replies never end" in page.locator(".finding:target h3").inner_text()
    assert "eot_token_id=int:603" in page.locator(".command").first.inner_text()


def test_a_narrower_run_is_no_plain_pass(tmp_path, visit):
    first = save(tmp_path / "1.json", cell("m gguf eos.generation", finding()), cell("m gguf a.b"))
    cells = [cell("m gguf a.b"), cell("m vllm reply.call"), cell("m vllm reply.arguments", status="error")]
    site = publish(tmp_path, first, save(tmp_path / "2.json", *cells, started=LATER))
    assert texts(visit(site / "index.html").locator("#matrix td a")) == [
        "fail stopping broken as of 2026-01-01",
        "error tools not tried",
    ]
    page = visit(site / "models/m.html")
    assert "earlier runs on the same files: llama.cpp (2026-01-01)" in page.locator(".verdict").inner_text()
    assert "works" not in page.locator(".answer").inner_text()
    assert texts(page.locator(".history li"))[0].startswith("in vLLM: not run → error")


def test_history_names_the_version_that_changed(site, visit):
    assert (
        "pass → fail (parity.text); transformers 4.57 → 5.0"
        in texts(visit(site / "index.html").locator(".history li"))[0]
    )


def test_what_was_not_checked_is_no_pass(tmp_path, visit):
    site = site_of(tmp_path, cell("gated files loading.files", status="error", reason="HTTP 403"))
    for name in ("models/gated.html", "index.html"):
        words = visit(site / name).locator("main").inner_text()
        assert ("There are none" in words, "hecks are missing" in words) == (False, True)
    assert texts(visit(site / "models/gated.html").locator(".verdict p")) == [
        "It could not be checked.",
        "error HTTP 403",
    ]
    page = visit(site_of(tmp_path, cell("a hf a.b"), cell("b hf a.b", finding()), complete=False) / "index.html")
    assert texts(page.locator("#matrix td a")) == ["cut short", "fail stopping broken"]
    assert "no fault" not in page.locator("#headline").inner_text()


def test_hostile_text_stays_text(tmp_path, visit):
    example = Example(text=HOSTILE, expected=(1,), actual=HOSTILE, expected_pieces=(HOSTILE,), expected_from=HOSTILE)
    everywhere = dict.fromkeys(("cause", "summary", "fix", "reproduce", "accepted"), HOSTILE)
    cells = [cell((HOSTILE, HOSTILE, HOSTILE), finding(HOSTILE, examples=[example], **everywhere))]
    cells += [cell((name, "hf", "a.b"), status="error", reason=HOSTILE) for name in ("Same", "same", "..", "x" * 400)]
    info = {"tokens": {HOSTILE: {"roles": {"eos": {"text": HOSTILE}}}}, "settings": {HOSTILE: {HOSTILE: HOSTILE}}}
    path = save(tmp_path / "in/report.json", *cells, versions={HOSTILE: HOSTILE}, revision=HOSTILE, info=info)
    site = publish(tmp_path, path)
    merged = tokparity("merge", path, "--out", site / "run")
    gated = tokparity("gate", path, "--baseline", "reports/baseline.json", "--markdown", site / "run/gate.md")
    assert (merged.code, gated.code) == (0, 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "site"]
    assert len({path.name.lower() for path in site.glob("badges/*.svg")}) == 5
    for text in (gated.out, *(path.read_text() for path in site.rglob("*.*"))):
        assert not {"\x1b", "\0", "\u202e"} & set(text)
    for path in (*site.glob("badges/*"), site / "run/junit.xml"):
        assert not [element for element in ElementTree.parse(path).iter() if element.tag.endswith(("script", "img"))]
    for path in site.rglob("*.md"):
        assert not re.search("<script|<img src=x", MARKDOWN.render(path.read_text()))
    for path in site.rglob("*.html"):
        page = visit(path)
        assert "owned" not in str(page.locator("script").all_text_contents())
        assert page.locator("img[onerror]").count() == 0
    page = visit(site / "run/index.html")
    page.locator("[name=backend]").select_option(index=3)
    assert [name[:11] for name in shown_models(page)] == [HOSTILE[:11]]


def test_a_page_does_not_grow_with_the_checks_that_pass(tmp_path, visit):
    checks = [(backend, f"a.check{number}") for backend in "abcdefg" for number in range(12)]
    cells = [cell((f"m{number}", *place), *[SPLIT] * (place == checks[0])) for number in range(200) for place in checks]
    page = visit(publish(tmp_path, save(tmp_path / "report.json", *cells)) / "index.html")
    assert page.locator("*").count() < len(cells)
    page.get_by_label("Search").fill("m199")
    assert shown_models(page) == ["m199"]
