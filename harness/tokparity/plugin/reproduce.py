"""The command that shows a finding again."""

import json

from tokparity.backends.kind import Capability
from tokparity.backends.rendering import WITHOUT_PYTHON
from tokparity.cache import keys
from tokparity.config.plan import Plan
from tokparity.core.results import Finding
from tokparity.core.text import public_url, shell_word
from tokparity.plugin.declaring import CellKey

_TEXT_CHECKS = ("parity.text", "parity.unicode", "roundtrip.text", "special.markers")
_SET_CHECKS = ("chat.modelfile", "loading.siblings")
_LONGEST_ARGUMENT = 300


def reproduce_command(plan: Plan, key: CellKey, finding: Finding) -> str:
    row, path = key.row, plan.manifest.path
    if path:
        model, options = row.name, ["--models", str(path)]
    else:
        # A set's Modelfile and its other quantisations come with the set, and not with one of its files.
        reads_the_set = key.check.id in _SET_CHECKS or (key.column and key.column.kind.reads == "gguf-modelfile")
        gguf = row.member.of if row.member and reads_the_set and not finding.chat else public_url(row.gguf or "")
        model, options = row.entry.hf or gguf, ["--gguf", gguf] if row.entry.hf and gguf else []
        options += ["--revision", row.entry.revision] if row.entry.revision else []
        if key.check.id == "loading.siblings" and (plan.manifest.globbed or len(row.entry.gguf) > 1):
            model, *others = map(public_url, row.entry.gguf)
            options = [word for source in others for word in ("--gguf", source)]
    text = finding.examples[0].text if finding.examples else None
    can_diff = not (path and row.gguf and not row.entry.gguf)  # `diff` does not look for GGUFs in a folder
    named = ["--backend", key.backend] if key.column and not key.column.kind.by_default else []
    named = named or ["--backend", WITHOUT_PYTHON] * (key.check.id == "chat.portable" and bool(row.entry.hf))
    can_diff &= not finding.private  # such text stays in its file, and may be too long for an argument
    if finding.chat and can_diff:
        words = ["render", model, json.dumps(finding.chat, ensure_ascii=False), *options, *named]
    elif can_diff and key.check.id in _TEXT_CHECKS and text is not None and len(text) <= _LONGEST_ARGUMENT:
        # An argument cannot hold NUL, and one that starts with a dash reads as an option.
        as_json = "\0" in text or text.startswith("-")
        words = ["diff", model, *(["--json", json.dumps(text)] if as_json else [text]), *options, *named]
    else:
        words = ["check", *(["--only", row.entry.name] if path else [model]), *options]
        words += ["--backend", key.backend, "-k", key.check.id]
        if plan.endpoint and Capability.LIVE in key.check.needs:
            words += ["--endpoint", plan.endpoint]
            words += ["--endpoint-model", plan.endpoint_model] if plan.endpoint_model else []
        words += ["--profile", plan.profile] if plan.profile != "standard" else []
        words += ["--against", public_url(row.entry.against)] if row.entry.against and not path else []
        words += [word for own in plan.checks if not key.is_built_in for word in ("--checks", str(own))]
        words += ["--use", ",".join(row.entry.use)] if row.entry.use and not path else []
        words += ["--seed", str(plan.seed)] if plan.seed or plan.profile == "deep" else []
        words += ["--corpus", str(plan.corpus)] if plan.corpus and key.check.reads is keys.corpus else []
        words += ["--chats", str(plan.chats)] if plan.chats and key.check.reads is keys.chats else []
    return " ".join(["tokparity", *map(shell_word, words)])
