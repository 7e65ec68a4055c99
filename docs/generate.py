"""Rewrites the parts of the manual that are made from the code. A test fails while they are out of date."""

import json
import re
import runpy
from pathlib import Path

from tokparity.core.results import Report
from tokparity.core.storage import SUITES
from tokparity.reporting.catalogue import catalogue

DOCS = Path(__file__).parent
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)


def _checks() -> str:
    rules = {
        test.pytestmark[0].args[0].id: " ".join(test.__doc__.split())
        for path in sorted(SUITES.glob("test_*.py"))
        for name, test in runpy.run_path(str(path)).items()
        if name.startswith("test_")
    }
    return "| Check | Rule |\n|---|---|\n" + "".join(f"| `{check}` | {rule} |\n" for check, rule in rules.items())


def _codes() -> str:
    def as_sentence(text: str) -> str:
        is_name = re.match(r"transformers|llama|eole|tokenizer\.|config\.", text)
        return (text if is_name else text[0].upper() + text[1:]).rstrip(".") + "."

    rows = (f"| `{name}` | {code.grade} | {as_sentence(code.meaning)} |\n" for name, code in catalogue().items())
    return "| Code | Usual grade | Meaning |\n|---|---|---|\n" + "".join(rows)


def _filled(path: Path, part: str) -> str:
    return _GENERATED.sub(lambda _: f"\n{part}\n", path.read_text())


def pages() -> dict[Path, str]:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Report.model_json_schema()}
    return {
        DOCS / "checks.md": _filled(DOCS / "checks.md", _checks()),
        DOCS / "findings.md": _filled(DOCS / "findings.md", _codes()),
        DOCS / "report.schema.json": json.dumps(schema, indent=2) + "\n",
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
