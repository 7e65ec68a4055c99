"""The published site, as files and in Chromium."""

import os
import re
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from reports import cell, finding, load, save
from running import tokparity
from tokparity.results import Example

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
TOKENS = {"config.json": {"roles": {"eos": {"id": 2, "text": "</s>"}}, "stops": [{"id": 2, "text": "</s>"}]}}
NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def publish(folder, *arguments):
    run = tokparity("publish", *arguments, "--site", folder / "site")
    assert run.code == 0, run.err
    return folder / "site"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    first = save(folder / "1.json", cell("alpha hf parity.text"), *STEADY, versions={"hf": "4.57"})
    options = {"versions": {"hf": "5.0"}, "started": "2026-01-02T00:00:00Z", "tokens": TOKENS}
    return publish(folder, save(folder / "2.json", cell("alpha hf parity.text", SPLIT), *STEADY, **options), first)


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install Chromium, or set CHROMIUM to its path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=NO_NETWORK)


@pytest.fixture
def visit(browser):
    """Opens a file. Any error of the page, and any request that is not for a file, fails the test."""
    troubles, pages = [], []

    def open_page(path, ending="", **options):
        pages.append(page := browser.new_page(**options))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", troubles.append)
        page.on("request", lambda request: request.url.startswith("file:") or troubles.append(request.url))
        page.goto(path.as_uri() + ending)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert troubles == []


def shown_models(page):
    return page.locator("#matrix tbody tr:visible th").all_inner_texts()


def test_it_reads_without_javascript(site, visit):
    page = visit(site / "index.html", java_script_enabled=False)
    assert page.locator("#matrix thead th").all_inner_texts()[2].split() == ["hf", "5.0"]
    assert not page.locator("#filters").is_visible()
    summaries = [" ".join(text.split()) for text in page.locator("#matrix summary").all_inner_texts()]
    assert summaries == ["fail", "pass tokenizer only", "pass", "warn"]
    page.locator("td.fail summary").click()
    page.locator("td.fail a").click()
    assert re.search(r"models/alpha.html#class-overrides-pipeline-\w+$", page.url)
    assert all(words in page.locator(":target").inner_text() for words in (SPLIT.cause, SPLIT.fix, SPLIT.reproduce))
    assert "</s>" in page.get_by_role("group", name="Special tokens").text_content()


def test_pieces_line_up(site, visit):
    rows = visit(site / "models/alpha.html").locator(".pieces tr")
    assert rows.nth(0).locator("bdi").all_text_contents() == ["a␣", "↵↵", "1"]
    assert rows.nth(1).locator("bdi").all_text_contents() == ["a␣", "↵", "↵", "1"]
    assert len({rows.nth(row).locator(".piece").last.bounding_box()["x"] for row in (0, 1)}) == 1
    assert rows.nth(2).locator("td").all_text_contents() == ["", "", "differs", ""]


def test_search_and_filters_can_be_bookmarked(site, visit):
    page = visit(site / "index.html")
    page.get_by_label("Search").fill("TOKENIZER_CLASS")
    assert (shown_models(page), page.locator(".finding:visible").count()) == (["alpha"], 1)
    page.get_by_label("Search").fill("")
    page.locator("[name=status]").select_option("pass")
    assert shown_models(page) == ["alpha", "beta"]
    page.locator("[name=backend]").select_option("hf")
    page.reload()
    assert (shown_models(page), page.locator("output").inner_text()) == (["beta"], "1 of 2 models")


def test_a_cell_opens_by_keyboard(site, visit):
    page = visit(site / "index.html")
    page.get_by_role("link", name="alpha").first.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "parity.text" in page.locator("td.fail").inner_text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_in_either_scheme(site, visit, scheme):
    def luminance(page, selector, name):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{name}")
        parts = [float(part) / (1 if "srgb" in colour else 255) for part in re.findall(r"[\d.]+", colour)]
        return sum(weight * part**2.2 for weight, part in zip((0.2126, 0.7152, 0.0722), parts, strict=True)) + 0.05

    for name in ("models/alpha.html", "index.html"):
        page = visit(site / name, viewport={"width": 360, "height": 740}, color_scheme=scheme)
        assert page.locator("html").evaluate("element => element.scrollWidth") <= 360
        assert (luminance(page, "body", "backgroundColor") < 0.2) == (scheme == "dark")
    for status in ("pass", "warn", "fail"):
        pair = luminance(page, f"td.{status} .status", "color"), luminance(page, f"td.{status}", "backgroundColor")
        assert max(pair) / min(pair) >= 4.5


def test_history_names_the_version_that_changed(site, visit):
    assert visit(site / "index.html").locator(".history tr:has(td) td").all_text_contents() == [
        "2026-01-02 00:00:00 UTC",
        "alpha",
        "hf",
        "parity.text",
        "pass → fail [class-overrides-pipeline]",
        "hf 4.57 → 5.0",
    ]


def test_downloads_badges_and_links(site):
    assert load(site / "report.json")["backends"]["hf"] == {"version": "5.0"}
    assert "| exllamav2 | 1.0 | pass (tokenizer only) |" in (site / "models/alpha.md").read_text()
    labels = [ElementTree.parse(site / f"badges/{name}.svg").getroot().get("aria-label") for name in ("alpha", "beta")]
    assert labels == ["tokenizer parity: fail", "tokenizer parity: warn"]
    for page in site.rglob("*.html"):
        for file, anchor in re.findall(r'(?:href|src)="(?!data:)([^"#]*)#?([^"]*)"', page.read_text()):
            assert not anchor or f'id="{anchor}"' in (page.parent / file if file else page).read_text()
            assert (page.parent / file).exists()


def test_hostile_text_stays_text(tmp_path, visit):
    example = Example(text=HOSTILE, expected=(1,), actual=HOSTILE, expected_pieces=(HOSTILE,), expected_from=HOSTILE)
    everywhere = dict.fromkeys(("cause", "summary", "fix", "reproduce", "accepted"), HOSTILE)
    cells = [cell((HOSTILE, HOSTILE, HOSTILE), finding(HOSTILE, examples=[example], **everywhere))]
    cells += [cell((name, "hf", "a.b"), status="error", reason=HOSTILE) for name in ("Same", "same", "..", "x" * 400)]
    tokens = {HOSTILE: {"roles": {"eos": {"text": HOSTILE}}}}
    path = save(tmp_path / "in/report.json", *cells, versions={HOSTILE: HOSTILE}, revision=HOSTILE, tokens=tokens)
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
        assert "<" not in re.sub(r"```text.*?\n```\n", "", path.read_text(), flags=re.DOTALL)
    for path in site.rglob("*.html"):
        page = visit(path)
        assert page.locator("script").count() == (path.name == "index.html")
        assert page.locator("img[onerror]").count() == 0
    page = visit(site / "run/index.html")
    page.locator("[name=backend]").select_option(index=2)
    assert [name[:11] for name in shown_models(page)] == [HOSTILE[:11]]


def test_a_page_does_not_grow_with_the_checks_that_pass(tmp_path, visit):
    checks = [(backend, f"a.check{number}") for backend in "abcdefg" for number in range(12)]
    cells = [cell((f"m{number}", *place), *[SPLIT] * (place == checks[0])) for number in range(200) for place in checks]
    page = visit(publish(tmp_path, save(tmp_path / "report.json", *cells)) / "index.html")
    assert page.locator("*").count() < len(cells)
    page.get_by_label("Search").fill("m199")
    assert shown_models(page) == ["m199"]


def test_publishing_again_keeps_runs_and_files_that_are_not_ours(tmp_path):
    site = publish(tmp_path, save(tmp_path / "1.json", cell("old hf a.b"), cell("kept hf a.b")))
    (site / "models/mine.html").write_text("mine")
    second = save(tmp_path / "2.json", cell("kept hf a.b", finding()), started="2026-02-01T00:00:00Z", complete=False)
    page = (publish(tmp_path, second, second, "--keep-history") / "index.html").read_text()
    assert all(words in page for words in ("2 runs", "as of 2026-01-01", "cut short", "<strong>fail"))
    publish(tmp_path, second)
    assert sorted(path.name for path in site.glob("models/*.html")) == ["kept.html", "mine.html"]
    assert len(list(site.glob("runs/*"))) == 2
    (tmp_path / "index.html").write_text("mine")
    assert tokparity("publish", second, "--site", tmp_path).code == 2
    assert (tmp_path / "index.html").read_text() == "mine"
