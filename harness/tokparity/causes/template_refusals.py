"""A server that does not start because its template engine refuses the chat template."""

from tokparity.backends.backend import Backend, Capability, LoadError
from tokparity.codes import Code
from tokparity.core.faults import FAIL, Fault
from tokparity.search.shrink import first_failing_line, text_of_line

_PLAIN = "{% for message in messages %}{{ message.content }}{% endfor %}"

REFUSES_TEMPLATE = Code(
    "load-refused-for-template", FAIL, "model", "The engine loads the model only with another chat template."
).says(
    summary="the model does not load in {engine}, because of its chat template",
    cause="{place}<% if line %>, line {line}, is {source|quoted}<% endif %>, and {engine} says: {detail}",
    fix="write that part with plainer Jinja, or update {engine}",
    values="engine",
    hurts="Every user of that engine: the server does not start.",
    advice="Update the engine, or rewrite that part of the template with plainer Jinja that gives the same prompts.",
)


def refused_template(backend: Backend, detail: str) -> Fault | None:
    own = (one for one in backend.templates if one.name == "default")
    if Capability.RENDER not in backend.kind.can or not (template := next(own, None)):
        return None

    def refusal(source: str) -> str | None:
        try:
            backend.edited((template.place.set_to(source),)).unload()
        except LoadError as failure:
            return failure.error.detail
        return None

    if refusal(_PLAIN):
        return None
    line = first_failing_line(template.source, lambda start: refusal(start) == detail)
    words = {"line": line, "source": text_of_line(template.source, line), "detail": detail}
    return REFUSES_TEMPLATE.at(template.place, engine=backend.kind.title, **words)
