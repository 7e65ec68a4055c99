"""The command that shows a finding again."""

import json

from tokparity.cache.keys import Reads
from tokparity.config.plan import Plan
from tokparity.core.results import Finding
from tokparity.core.text import public_url, shell_word
from tokparity.plugin.declaring import CellKey

_LONGEST_ARGUMENT = 300


def reproduce_command(plan: Plan, key: CellKey, finding: Finding) -> str:
    """Prefer `render` or `diff`, which show just the finding's input, to running its check again."""
    model, options = _naming_the_model(plan, key, finding)
    text = finding.examples[0].text if finding.examples and key.check.examples_are_text else None
    row = key.row
    is_found_in_a_folder = plan.manifest.path and row.gguf and not row.entry.gguf  # only `check` looks for GGUFs there
    # Private text stays in its file, and may be too long for an argument.
    can_pass_the_input = not is_found_in_a_folder and not finding.private
    if can_pass_the_input and finding.chat:
        words = ["render", model, json.dumps(finding.chat, ensure_ascii=False), *options, *_naming_the_backend(key)]
    elif can_pass_the_input and text is not None and len(text) <= _LONGEST_ARGUMENT:
        # An argument cannot hold NUL, and one that starts with a dash reads as an option.
        argument = ["--json", json.dumps(text)] if "\0" in text or text.startswith("-") else [text]
        words = ["diff", model, *argument, *options, *_naming_the_backend(key)]
    else:
        chosen = ["--only", row.entry.name] if plan.manifest.path else [model]
        words = ["check", *chosen, *options, "--backend", key.backend, "-k", key.check.id, *_check_options(plan, key)]
    return " ".join(["tokparity", *map(shell_word, words)])


def _naming_the_model(plan: Plan, key: CellKey, finding: Finding) -> tuple[str, list[str]]:
    """Return the MODEL argument, and the options that go with it."""
    row, entry, reads = key.row, key.row.entry, key.check.reads
    if plan.manifest.path:
        return row.name, ["--models", str(plan.manifest.path)]
    if Reads.SIBLINGS in reads and (plan.manifest.globbed or len(entry.gguf) > 1):
        first, *others = map(public_url, entry.gguf)
        return first, [word for source in others for word in ("--gguf", source)]
    # A Modelfile and the other quantisations come with the whole set of GGUFs, and not with one of its files.
    needs_the_set = reads & (Reads.MODELFILES | Reads.SIBLINGS) or (key.column and key.column.reads_modelfile)
    gguf = row.member.of if row.member and needs_the_set and not finding.chat else public_url(row.gguf or "")
    options = []
    if entry.hf and gguf:
        options += ["--gguf", gguf]
    if entry.revision:
        options += ["--revision", entry.revision]
    return entry.hf or gguf, options


def _naming_the_backend(key: CellKey) -> list[str]:
    """`diff` and `render` show the default backends without being asked."""
    if key.column and not key.column.kind.by_default:
        return ["--backend", key.backend]
    if key.check.rerun_backend and key.row.entry.hf:
        return ["--backend", key.check.rerun_backend]
    return []


def _check_options(plan: Plan, key: CellKey) -> list[str]:
    """Repeat those options of the run on which this cell depends."""
    entry, reads = key.row.entry, key.check.reads
    is_from_the_command_line = not plan.manifest.path
    given = {
        "--endpoint": Reads.ENDPOINT in reads and plan.endpoint,
        "--endpoint-model": Reads.ENDPOINT in reads and plan.endpoint_model,
        "--profile": plan.profile != "standard" and plan.profile,
        "--against": is_from_the_command_line and entry.against and public_url(entry.against),
        "--use": is_from_the_command_line and ",".join(entry.use),
        "--seed": (plan.seed or plan.profile == "deep") and str(plan.seed),
        "--corpus": Reads.CORPUS in reads and plan.corpus,
        "--chats": Reads.CHATS in reads and plan.chats,
        "--max-length": Reads.CHATS in reads and plan.max_length,
    }
    words = [word for option, value in given.items() if value for word in (option, str(value))]
    if entry.weights and Reads.WEIGHTS in reads:
        words.append("--weights")
    if not key.is_built_in:
        words += [word for path in plan.checks for word in ("--checks", str(path))]
    return words
