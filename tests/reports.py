"""Small reports, for the commands that only read them."""

import json

from running import tokparity
from tokparity.core.results import Cell, Finding, Report, Status, cell_status
from tokparity.reporting.legacy import upgraded_report
from tokparity.reporting.outputs import report_json


def finding(code="reply-runs-on", status="fail", cause="generation_config.json: eos_token_id is 0", **more):
    fields = {"blame": "model", "summary": f"the summary of {code}", "fix": "set it to 2"} | more
    return Finding(code=code, status=status, cause=cause, **fields)


def cell(place, *findings, status=None, reason=None):
    model, backend, check = place.split() if isinstance(place, str) else place
    status = Status(status or cell_status(findings))
    reason = reason or (None if status.ran else "of a reason")
    return Cell(model=model, backend=backend, check=check, status=status, findings=findings, reason=reason)


def report(*cells, versions=None, revision="aaa111", complete=True, info=None, **run):
    backends = dict.fromkeys(item.backend for item in cells if item.backend != "files")
    made = Report(
        schema=1,
        complete=complete,
        run={"tokparity": "0.1.0", "started": "2026-01-01T00:00:00Z", "profile": "standard", "seed": 0} | run,
        backends={name: {"version": (versions or {}).get(name, "1.0")} for name in backends},
        models={
            item.model: {
                "source": item.model,
                "revision": revision,
            }
            | (info or {})
            for item in cells
        },
        results=cells,
    )
    return upgraded_report(made)  # which gives the engines their titles


def save(path, *cells, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(report_json(report(*cells, **options)))
    return path


def load(path):
    return json.loads(path.read_text())


def publish(folder, *arguments):
    run = tokparity("publish", *arguments, "--site", folder / "site")
    assert run.code == 0, run.err
    return folder / "site"
