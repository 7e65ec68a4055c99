"""Writing a run's files: report.json, and the Markdown, JUnit XML and web page that are made from it."""

import json
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tokparity.core.results import Cell, Report, Status
from tokparity.core.storage import write_atomically
from tokparity.core.text import visible
from tokparity.reporting import markdown
from tokparity.reporting.conversation_files import write_conversations
from tokparity.reporting.finding_text import Titles, finding_text
from tokparity.reporting.folder import JUNIT, LAST_COMPLETE, MARKDOWN, PAGE, REPORT, retire_reports
from tokparity.reporting.private_text import without_private_text
from tokparity.reporting.site.pages import run_page
from tokparity.reporting.verdict import RunVerdict

_JUNIT_TAGS = {Status.FAIL: "failure", Status.ERROR: "error", Status.SKIPPED: "skipped", Status.INAPPLICABLE: "skipped"}


def report_json(report: Report) -> str:
    # ASCII, since a token from a broken file may hold half of a surrogate pair.
    return json.dumps(report.model_dump(by_alias=True, exclude_none=True), separators=(",", ":")) + "\n"


def write_reports(report: Report, folder: Path) -> None:
    retire_reports(folder)
    write_atomically(folder / REPORT, report_json(report))
    public = RunVerdict(without_private_text(report))  # CI posts the other files
    write_conversations(public.report, folder)
    write_atomically(folder / MARKDOWN, markdown.render(public, folder))
    write_atomically(folder / JUNIT, _junit_xml(public))
    write_atomically(folder / PAGE, run_page(public))
    if report.complete:
        (folder / LAST_COMPLETE).unlink(missing_ok=True)


def _junit_xml(verdict: RunVerdict) -> str:
    """Write a test suite for each model, with a test case for each cell."""
    root = Element("testsuites", name="tokparity")
    for model, judged in verdict.models.items():
        cells = judged.cells
        suite = SubElement(root, "testsuite", name=visible(model), tests=str(len(cells)))
        for tag, attribute in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
            suite.set(attribute, str(sum(_JUNIT_TAGS.get(cell.status) == tag for cell in cells)))
        for cell in cells:
            _add_junit_case(suite, cell, verdict.report.title)
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _add_junit_case(suite: Element, cell: Cell, title: Titles) -> None:
    classname = visible(f"{cell.model}.{cell.backend}")
    case = SubElement(suite, "testcase", classname=classname, name=visible(cell.check), time=str(cell.seconds))
    details = "\n\n".join(finding_text(finding, [cell], title).plain for finding in cell.findings)
    if tag := _JUNIT_TAGS.get(cell.status):
        message = "; ".join(finding.summary for finding in cell.findings if finding.status is Status.FAIL)
        SubElement(case, tag, message=visible(message or f"{cell.status}: {cell.reason}")).text = details
    elif details:
        SubElement(case, "system-out").text = details
