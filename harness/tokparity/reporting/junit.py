"""The report as JUnit XML: a suite for each model, a case for each cell."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tokparity.core.results import Cell, Status
from tokparity.core.text import visible
from tokparity.reporting.finding_text import Titles, finding_text
from tokparity.reporting.verdict import RunVerdict

_TAGS = {Status.FAIL: "failure", Status.ERROR: "error", Status.SKIPPED: "skipped", Status.INAPPLICABLE: "skipped"}


def render(verdict: RunVerdict) -> str:
    """Write junit.xml."""
    root = Element("testsuites", name="tokparity")
    for model, judged in verdict.models.items():
        cells = judged.cells
        suite = SubElement(root, "testsuite", name=visible(model), tests=str(len(cells)))
        for tag, attribute in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
            suite.set(attribute, str(sum(_TAGS.get(cell.status) == tag for cell in cells)))
        for cell in cells:
            _add_case(suite, cell, verdict.report.title)
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _add_case(suite: Element, cell: Cell, title: Titles) -> None:
    classname = visible(f"{cell.model}.{cell.backend}")
    case = SubElement(suite, "testcase", classname=classname, name=visible(cell.check), time=str(cell.seconds))
    details = "\n\n".join(finding_text(finding, [cell], title).plain for finding in cell.findings)
    if tag := _TAGS.get(cell.status):
        message = "; ".join(finding.summary for finding in cell.findings if finding.status is Status.FAIL)
        SubElement(case, tag, message=visible(message or f"{cell.status}: {cell.reason}")).text = details
    elif details:
        SubElement(case, "system-out").text = details
