"""Reading the verdicts back from every output, as a person would see them, to compare them."""

import html
import re
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from running import tokparity

MARKDOWN = MarkdownIt("commonmark").enable("table")


def _text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def _rows(table):
    rows = re.findall(r"<tr.*?</tr>", table, re.DOTALL)
    return [list(map(_text, re.findall(r"<t[hd][ >].*?</t[hd]>", row, re.DOTALL))) for row in rows]


def answers_in_html(page):
    """Each table of an answer, without its head and its empty cells."""
    tables = map(_rows, re.findall(r"<table.*?</table>", page, re.DOTALL))
    answers = [rows[1:] for rows in tables if rows[0][-1].lower() == "whose fault"]
    return [[list(filter(None, row)) for row in rows] for rows in answers]


def answers_in_terminal(text):
    tables = re.findall(r"^  engine .*whose fault\n((?:  .*\n)*)", text, re.MULTILINE)
    return [[re.split(" {2,}", line.strip()) for line in table.splitlines()] for table in tables]


def worst_grade(run, model):
    """Taken from the findings themselves, so that the outputs cannot all be wrong alike."""
    grades = {found.get("grade", found["status"]) for found in run.findings(model)}
    grades |= {cell["status"] for cell in run.cells(model)}
    return next((grade for grade in ("error", "fail", "warn", "pass") if grade in grades), "n")


def verify(run, folder):
    """The terminal, report.md, a model's page and card, the matrix, its download and the badge say the same."""
    site = folder / "agreeing site"
    assert tokparity("publish", folder / "reports", "--site", site).code == 0
    in_terminal = answers_in_terminal(run.out)
    assert in_terminal == answers_in_html(MARKDOWN.render((folder / "reports/report.md").read_text()))
    head, *rows = _rows(MARKDOWN.render((site / "matrix.md").read_text()))
    download = {row[0]: row[1:] for row in rows}
    index = (site / "index.html").read_text()
    for model in run.report["models"]:
        row = re.search(rf'<tr data-name="{re.escape(html.escape(model))}".*?</tr>', index, re.DOTALL)[0]
        slug = re.search(r'href="models/(.*?)\.html"', row)[1]
        answer, preview = answers_in_html((site / f"models/{slug}.html").read_text())
        assert [answer] == [preview] == answers_in_html(MARKDOWN.render((site / f"models/{slug}.md").read_text()))
        assert answer in in_terminal, model
        results = [cells[1] for cells in answer if cells[1] != "not run"]
        assert [cell for cell in download[model] if cell not in ("n/a", "not run")] == results, (model, head)
        in_matrix = re.findall(r'<a [^>]*><span class="status[^>]*>(.*?)</span>', row)
        assert [word for word in in_matrix if word != "not run"] == [result.partition(" (")[0] for result in results]
        badge = ElementTree.parse(site / f"badges/{slug}.svg").getroot().get("aria-label").partition(": ")[2]
        grade = worst_grade(run, model)
        assert badge.startswith(grade), (model, badge)
        assert grade == "n" or any(result.startswith(grade) for result in results), (model, results)
        if grade not in ("fail", "error"):
            assert "broken" not in str(answer)
