"""A model's standing in plain words: for the top of its page, its model card and its badge."""

from collections.abc import Iterator

from tokparity.core.results import FILES, Status, Support
from tokparity.core.text import counted
from tokparity.reporting import markdown, summary
from tokparity.reporting.site.standing import LatestRun, Standing
from tokparity.reporting.titles import title

_IN_ENGINES = {
    Status.FAIL: "It fails in {}.",
    Status.KNOWN: "It has a known fault in {}.",
    Status.WARN: "It works with a warning in {}.",
    Status.PASS: "Nothing {further}was found in {}.",
}
_IN_THE_RELEASE = {Status.FAIL: "failure", Status.KNOWN: "known fault", Status.WARN: "warning"}
_TEMPLATES_TOOLS = {
    Support.WORKS: "Its chat template handles tools.",
    Support.WRONG: "Its chat template loses or garbles tool calls.",
    Support.REFUSED: "Its chat template refuses tool calls.",
    Support.NOT_OFFERED: "Its chat template has no tools.",
}


def sentences(model: LatestRun) -> Iterator[str]:
    if model.errors:
        yield f"It could not be checked{' in full' * any(cell.status.ran for cell in model.cells)}."
    if not model.complete:
        yield "The run was cut short, so it may have faults that are not shown."
    found = [cause.finding.status for cause in model.standings[FILES].own] if FILES in model.standings else []
    if shared := [counted(found.count(status), noun) for status, noun in _IN_THE_RELEASE.items() if status in found]:
        yield f"The release itself has {_and(shared)}."
    engines = {title(name): one for name, one in model.standings.items() if name != FILES}
    for status, words in _IN_ENGINES.items():
        if some := [name for name, one in engines.items() if one.status is status]:
            yield words.format(_and(some), further="further " * bool(shared))
    if not any(one.status.ran for one in engines.values()) and model.complete and not model.errors:
        yield "It was checked in no engine."
    if partial := [name for name, one in engines.items() if one.remark and not one.is_inherited]:
        yield f"Some checks did not run in {_and(partial)}."
    if stale := {title(cell.backend): None for cell in model.cells if cell.started and cell.status is Status.SKIPPED}:
        yield f"What went wrong in {_and(list(stale))} has not been checked since the files changed."
    if older := [f"{title(name)} ({one.as_of})" for name, one in model.standings.items() if one.as_of]:
        yield f"Some results are from earlier runs on the same files: {_and(older)}."


def scope(model: LatestRun) -> str:
    merged = "This holds once the adapter is merged into its base. " if model.info.is_adapter else ""
    return merged + summary.NO_WEIGHTS


def about_tools(model: LatestRun) -> str:
    support = (model.info.features or {}).get("tools")
    tried = {title(name): one.tools for name, one in model.standings.items() if one.tools}
    good = [name for name, status in tried.items() if status in (Status.PASS, Status.WARN)]
    said = [_TEMPLATES_TOOLS[support]] if support else []
    said += [f"Tool calls come back as calls in {_and(good)}."] if good else []
    bad = [name for name, status in tried.items() if status in (Status.KNOWN, Status.FAIL)]
    said += [f"{'They' if good else 'Tool calls'} go wrong in {_and(bad)}."] if bad else []
    return " ".join(said + ["No server was tried with them."] * (support is Support.WORKS and not tried))


def card(model: LatestRun, badge: str, page: str) -> str:
    rows = [
        [
            f"{title(name)} {model.versions[name]}".strip(),
            _in_a_row(one),
            ", ".join(one.entry.tried) if name != FILES else "",
        ]
        for name, one in model.standings.items()
        if one.status is not Status.SKIPPED or not model.complete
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


def on_the_badge(model: LatestRun) -> str:
    overall = model.overall
    if not model.complete and overall.status is not Status.FAIL:
        return "cut short"
    is_partial = overall.status in (Status.PASS, Status.KNOWN, Status.WARN) and overall.remark
    return overall.word + ", some checks not run" * bool(is_partial)


def _in_a_row(standing: Standing) -> str:
    causes = sorted((*standing.own, *standing.inherited), key=lambda cause: -cause.finding.status.rank)
    causes = [cause for cause in causes if cause.finding.status is not Status.NOTE]
    why = f" - {causes[0].finding.summary}" + f" (and {len(causes) - 1} more)" * (len(causes) > 1) if causes else ""
    remarks = [standing.remark] if standing.remark and not standing.is_inherited else []
    remarks += [f"as of {standing.as_of}"] if standing.as_of else []
    return standing.word + why + (f" ({'; '.join(remarks)})" if remarks else "")


def _and(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
