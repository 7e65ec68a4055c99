"""`tokparity training-template`: a chat template with {% generation %} around each reply and its stop token.

The model's template is not edited. The training template captures the prompt that it writes, and writes that again
with the tags in it, so the method needs no knowledge of the template's branches.
"""

import re
from dataclasses import replace
from pathlib import Path

from tokparity.backends.rendering import literal
from tokparity.checks.chat_template.causes import without_mask_tags
from tokparity.core.errors import TokparityError
from tokparity.editing.reply_bounds import ReplyBounds
from tokparity.facts.chat import conversation, parsed, template_for
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.release.terms import Template

_HEADING = """\
{#- Written by `tokparity training-template`, for training only: some engines cannot parse the generation tags.
    The model's own template comes first. The lines after it write the same text, and mark the replies in it. #}
"""
_LAST_LINE_END = re.compile(r"(\r\n|\r|\n)\Z")
# The data may have what the proof did not try, so the template checks each chat and raises rather than mask it wrongly.
_TAGGING = """\
{%- for token in reserved if token in given_text %}
    {{- raise_exception("The replies cannot be marked for training: the text of this conversation contains "
        ~ token ~ ", which begins or ends a turn. Remove that text, or leave the conversation out.") }}
{%- endfor %}
{#- Cut the prompt after each opener, so that every piece but the first may begin with a reply. #}
{%- set scan = namespace(pieces=[untagged_prompt], cut=[], reply="", length=0, count=0) %}
{%- for opener in openers %}
    {%- set scan.cut = [] %}
    {%- for piece in scan.pieces %}
        {%- for part in piece.split(opener) %}
            {%- set scan.cut = scan.cut + [part if loop.last else part ~ opener] %}
        {%- endfor %}
    {%- endfor %}
    {%- set scan.pieces = scan.cut %}
{%- endfor %}
{{- scan.pieces[0] }}
{%- for piece in scan.pieces[1:] %}
    {%- set goes_on = joiner and piece.endswith(joiner) and loop.nextitem %}
    {%- set body = piece[:-(joiner | length)] if goes_on else piece %}
    {%- set scan.length = 0 %}
    {%- for closer in closers if closer in body %}
        {%- set length = body.split(closer)[0] | length + closer | length %}
        {%- set scan.length = [scan.length or length, length] | min %}
    {%- endfor %}
    {%- if scan.length %}
        {%- for token in reserved if token not in closers and token in piece[:scan.length] %}
            {{- raise_exception("The replies cannot be marked for training: a reply of this conversation is not closed "
                ~ "before " ~ token ~ ". Leave the conversation out.") }}
        {%- endfor %}
        {%- generation %}{{- scan.reply ~ piece[:scan.length] }}{%- endgeneration %}
        {{- piece[scan.length:] }}
        {%- set scan.reply = "" %}
        {%- set scan.count = scan.count + 1 %}
    {%- elif goes_on %}
        {%- set scan.reply = scan.reply ~ piece %}
    {%- else %}
        {{- scan.reply ~ piece }}
        {%- set scan.reply = "" %}
    {%- endif %}
{%- endfor %}
{%- set expected = messages | selectattr("role", "equalto", "assistant") | list | length %}
{%- if scan.count != expected %}
    {{- raise_exception("The replies cannot be marked for training: this conversation has " ~ expected
        ~ " assistant message(s), and its prompt has " ~ scan.count ~ " that open and close as usual. "
        ~ "Correct its roles, or leave the conversation out.") }}
{%- endif %}
"""


def templates_in_use(model: Model) -> list[Template]:
    """Return the default template, and then the one for chats with tools if that is another."""
    default = conversation(model).template
    with_tools = template_for(model, {"messages": [chats.USER], "tools": chats.TOOLS})
    return [default] if with_tools == default else [default, with_tools]


def training_template(model: Model, bounds: ReplyBounds) -> Template:
    """Write one template that stands for all those in use. Generation tags that they already have are dropped."""
    templates = templates_in_use(model)
    # Jinja drops the line end that ends a file, and `{%+` keeps it from dropping the spaces before a tag.
    sources = [_LAST_LINE_END.sub("", without_mask_tags(template).text) for template in templates]
    body = sources[0]
    if len(sources) > 1:
        body = f"{{%- if tools is none %}}\n{sources[0]}{{%+ else %}}\n{sources[1]}{{%+ endif %}}\n"
    settings = "".join(f"{{%- set {name} = {literal(value)} %}}\n" for name, value in vars(bounds).items())
    # A template that names `tools` is taken to offer them, so this one names no more than the model's own do.
    variables = {name for template in templates for name in parsed(model, template)["variables"]}
    given = ["messages", *sorted(variables & {"tools", "documents"})]
    settings += f"{{%- set given_text = [{', '.join(given)}] | string %}}\n"
    # The block keeps these names from the model's template, which may read variables of the same names.
    tagging = f"{{%- with %}}\n{settings}{_TAGGING}{{%- endwith %}}\n"
    return replace(templates[0], source=f"{_HEADING}{{%- set untagged_prompt %}}\n{body}{{%+ endset %}}\n{tagging}")


def require_new_file(out: Path, model: Model) -> None:
    """Raise unless `out` is new, and lies outside the model's folder."""
    if out.exists() or out.is_symlink():
        raise TokparityError(f"{out} already exists. Give --out the name of a new file.")
    folder = model.release.folder
    if folder and out.resolve().is_relative_to(folder.path.resolve()):
        raise TokparityError(f"{out} is inside {folder.path}, which is never changed. Give --out a file elsewhere.")
