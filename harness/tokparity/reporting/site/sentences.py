"""What a model's page, card and badge say beside its answer."""

from collections.abc import Iterator

from tokparity.core.results import FILES, Status
from tokparity.core.text import listing
from tokparity.reporting import markdown
from tokparity.reporting.abilities import Ability, State
from tokparity.reporting.answer import answer_for
from tokparity.reporting.finding_text import Titles
from tokparity.reporting.site.history import SiteModel
from tokparity.reporting.verdict import Verdict, weights_scope

_MOST_FAILURES_ON_A_CARD = 5


def caveats(model: SiteModel, title: Titles) -> Iterator[str]:
    """Yield the sentences that say why the answer may be incomplete."""
    if model.errors:
        has_run = any(cell.status.ran for cell in model.cells)
        yield "It could not be checked in full." if has_run else "It could not be checked."
    if not model.is_complete:
        yield "The run was cut short, so it may have faults that are not shown."
    has_engine = any(verdict.status.ran for column, verdict in model.columns.items() if column != FILES)
    if not has_engine and model.is_complete and not model.errors:
        yield "It was checked in no engine."
    if stale := {title(cell.backend): None for cell in model.overall.skipped if cell.started}:
        yield f"What went wrong in {listing(stale, limit=20)} has not been checked since the files changed."
    if older := [f"{title(column)} ({verdict.as_of})" for column, verdict in model.columns.items() if verdict.as_of]:
        yield f"Some results are from earlier runs on the same files: {listing(older, limit=20)}."


def scope(model: SiteModel) -> str:
    """Say what the verdict does not claim."""
    sentences = weights_scope([model])
    if model.info.is_adapter:
        sentences.insert(0, "This holds once the adapter is merged into its base.")
    return " ".join(sentences)


def small_print(verdict: Verdict) -> Iterator[str]:
    """Yield what a cell of the matrix says below its result: what is broken, and how a server does with tools."""
    if verdict.is_inherited:
        yield "see release"
    elif verdict.gap:
        yield verdict.gap
    broken = [ability for ability, state in verdict.abilities.items() if state is State.BROKEN]
    if broken:
        yield "nothing works" if len(broken) == len(Ability) else f"{', '.join(broken)} broken"
    tools = verdict.abilities[Ability.TOOLS]
    if tools is State.WORKS:
        yield "tools work"
    elif tools is State.NOT_TRIED and verdict.parses_replies:
        yield "tools not tried"
    if verdict.as_of:
        yield f"as of {verdict.as_of}"


def card(model: SiteModel, badge: str, page: str) -> str:
    """Write the Markdown for a model card. `badge` and `page` are addresses."""
    parts = [f"[![Tokenizer parity]({badge})]({page})", *markdown.answer_parts(answer_for(model))]
    failures = [problem.finding.summary for problem in model.problems if problem.finding.gravity is Status.FAIL]
    lines = [f"- {markdown.escape(summary)}" for summary in failures[:_MOST_FAILURES_ON_A_CARD]]
    if len(failures) > len(lines):
        lines.append(f"- and {len(failures) - len(lines):,} more")
    if lines:
        parts += ["What fails:", "\n".join(lines)]
    revision = f" at revision {model.info.revision[:10]}" if model.info.revision else ""
    checked = f"{scope(model)} Checked by tokparity {model.run.tokparity}{revision} on {model.run.started[:10]}."
    return "\n\n".join([*parts, f"{markdown.escape(checked)} [All findings]({page})"])


def on_the_badge(model: SiteModel) -> str:
    overall = model.overall
    if not model.is_complete and overall.status is not Status.FAIL:
        return "cut short"
    return f"{overall.word}, some checks not run" if overall.gap else overall.word
