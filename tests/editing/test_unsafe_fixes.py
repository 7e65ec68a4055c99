"""A fix that patches spans of a chat template, and that is applied only when asked for."""

import json

import pytest

from releases import TEMPLATE, byte_level
from running import WORKERS
from tokparity.cli.checking import run_plan
from tokparity.config.manifest import single_model
from tokparity.config.plan import Plan
from tokparity.editing.fix import fix

CHECK = '''
import re

from tokparity.plugin import Finding, Status, check


@check("house.trim")
def test_nothing_is_trimmed(model, found):
    """The template trims nothing."""
    template = model.release.template
    for number, match in enumerate(re.finditer(r" \\| trim", template.source)):
        words = {"summary": "it trims", "cause": f"filter {number}", "fix": "remove it", "risk": "it may be meant"}
        edits = [template.place.spliced(*match.span(), "")]
        found.add(Finding(code="trims", status=Status.FAIL, blame="model", edits=edits, **words))
'''


@pytest.mark.parametrize("unsafe", [False, True])
def test_an_unsafe_span_edit_is_applied_only_when_asked_for(open_model, tmp_path, unsafe):
    (own_check := tmp_path / "test_house.py").write_text(CHECK)

    def check(folder, _):
        plan = Plan(manifest=single_model(str(folder), (), None), checks=(own_check,))
        return run_plan(plan, keyword="house. or loading.files", workers=WORKERS)[0]

    release = byte_level()
    release.gguf.clear()
    release.use_template(TEMPLATE.replace(".role }}", ".role | trim }}").replace(".content }}", ".content | trim }}"))
    out = tmp_path / "out"
    repair = fix(open_model(release).release, [], out, check, home=None, dry_run=False, unsafe=unsafe)
    if unsafe:
        assert json.loads((out / "tokenizer_config.json").read_text())["chat_template"] == TEMPLATE
        assert (repair.left, '- chat_template, line 2: " | trim"' in repair.diff) == ([], True)
    else:
        assert [why for _, why in repair.left] == ["it may be meant. To apply its edit all the same, add --unsafe"] * 2
        assert not out.exists()
