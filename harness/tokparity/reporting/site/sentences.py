"""A model's verdict in plain words: for the top of its page, its model card and its badge."""

from collections.abc import Iterator

from tokparity.core.results import FILES, Status, Support
from tokparity.core.text import counted
from tokparity.reporting import markdown
from tokparity.reporting.finding_text import Titles
from tokparity.reporting.site.history import SiteModel
from tokparity.reporting.verdict import Verdict, weights_scope

_IN_ENGINES = {
    Status.FAIL: "It fails in {}.",
    Status.KNOWN: "It has a known fault in {}.",
    Status.WARN: "It works with a warning in {}.",
}
_IN_THE_RELEASE = {Status.FAIL: "failure", Status.KNOWN: "known fault", Status.WARN: "warning"}
_TEMPLATES_TOOLS = {
    Support.WORKS: "Its chat template handles tools.",
    Support.WRONG: "Its chat template loses or garbles tool calls.",
    Support.REFUSED: "Its chat template refuses tool calls.",
    Support.NOT_OFFERED: "Its chat template has no tools.",
}


def opening(model: SiteModel, title: Titles) -> Iterator[str]:
    """Yield the sentences that answer whether the model works."""
    if model.errors:
        has_run = any(cell.status.ran for cell in model.cells)
        yield "It could not be checked in full." if has_run else "It could not be checked."
    if not model.is_complete:
        yield "The run was cut short, so it may have faults that are not shown."
    grades = [cause.finding.status for cause in model.columns[FILES].own] if FILES in model.columns else []
    in_release = [counted(grades.count(status), noun) for status, noun in _IN_THE_RELEASE.items() if status in grades]
    if in_release:
        yield f"The release itself has {_and(in_release)}."
    engines = {title(column): verdict for column, verdict in model.columns.items() if column != FILES}
    passing = "Nothing further was found in {}." if in_release else "Nothing was found in {}."
    for status, sentence in (_IN_ENGINES | {Status.PASS: passing}).items():
        if names := [name for name, verdict in engines.items() if verdict.status is status]:
            yield sentence.format(_and(names))
    if not any(verdict.status.ran for verdict in engines.values()) and model.is_complete and not model.errors:
        yield "It was checked in no engine."
    if partial := [name for name, verdict in engines.items() if verdict.gap and not verdict.is_inherited]:
        yield f"Some checks did not run in {_and(partial)}."
    if stale := {title(cell.backend): None for cell in model.overall.skipped if cell.started}:
        yield f"What went wrong in {_and(list(stale))} has not been checked since the files changed."
    if older := [f"{title(column)} ({verdict.as_of})" for column, verdict in model.columns.items() if verdict.as_of]:
        yield f"Some results are from earlier runs on the same files: {_and(older)}."


def scope(model: SiteModel) -> str:
    """Say what the verdict does not claim."""
    sentences = weights_scope([model])
    if model.info.is_adapter:
        sentences.insert(0, "This holds once the adapter is merged into its base.")
    return " ".join(sentences)


def about_tools(model: SiteModel, title: Titles) -> str:
    support = (model.info.features or {}).get("tools")
    tried = {title(column): verdict.tools for column, verdict in model.columns.items() if verdict.tools}
    good = [name for name, status in tried.items() if status in (Status.PASS, Status.WARN)]
    bad = [name for name, status in tried.items() if status in (Status.KNOWN, Status.FAIL)]
    sentences = [_TEMPLATES_TOOLS[support]] if support else []
    if good:
        sentences.append(f"Tool calls come back as calls in {_and(good)}.")
    if bad:
        sentences.append(f"{'They' if good else 'Tool calls'} go wrong in {_and(bad)}.")
    if support is Support.WORKS and not tried:
        sentences.append("No server was tried with them.")
    return " ".join(sentences)


def card(model: SiteModel, title: Titles, badge: str, page: str) -> str:
    """Write the Markdown for a model card. `badge` and `page` are addresses."""
    rows = [
        [
            f"{title(column)} {model.version(column)}".strip(),
            _in_a_row(verdict),
            ", ".join(verdict.tried) if column != FILES else "",
        ]
        for column, verdict in model.columns.items()
        if verdict.status is not Status.SKIPPED or not model.is_complete
    ]
    revision = f" at revision {model.info.revision[:10]}" if model.info.revision else ""
    checked = f"Checked by tokparity {model.run.tokparity}{revision} on {model.run.started[:10]}."
    return "\n\n".join(
        [
            f"[![Tokenizer parity]({badge})]({page})",
            markdown.table(["Checked", "Result", "Tried"], rows),
            markdown.escape(scope(model)),
            f"{markdown.escape(checked)} [Findings, and how to serve it]({page})",
        ]
    )


def on_the_badge(model: SiteModel) -> str:
    overall = model.overall
    if not model.is_complete and overall.status is not Status.FAIL:
        return "cut short"
    return f"{overall.word}, some checks not run" if overall.gap else overall.word


def _in_a_row(verdict: Verdict) -> str:
    words = verdict.word
    if verdict.alarms:
        words += f" - {verdict.alarms[0].finding.summary}"
    if len(verdict.alarms) > 1:
        words += f" (and {len(verdict.alarms) - 1} more)"
    remarks = []
    if verdict.gap and not verdict.is_inherited:
        remarks.append(str(verdict.gap))
    if verdict.as_of:
        remarks.append(f"as of {verdict.as_of}")
    return f"{words} ({'; '.join(remarks)})" if remarks else words


def _and(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]
