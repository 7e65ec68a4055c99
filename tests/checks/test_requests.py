"""Each case loses or garbles one thing of a request with tools, beside a template that keeps it."""

import json

import pytest
from pydantic import BaseModel

from agent import JSON_CALL, PIECES, agent, template
from planting import Cases
from releases import CLOSE, OPEN, TEMPLATE, byte_level
from tokparity.inputs.tool_schemas import Parameter, ToolOutline

_CHECKS = "chat.tools or chat.arguments or chat.results or chat.content or chat.renders or chat.variables"
cases = Cases(
    "--backend=hf", "--profile=quick", "-k", f"{_CHECKS} or chat.markers or chat.ids or eos.generation or loading.files"
)
SCHEMA, CHANGED, MISATTRIBUTED = "tool-schema-dropped", "argument-changed", "result-misattributed"
CRASH, DROP = "template-crashes", "part-dropped"


def case(name, alarms, check_id="", *says, **pieces):
    def change(r):
        r.use_template(template(**pieces))

    change.__name__ = name
    cases.fault(alarms, f"files {check_id}", *says, base=agent)(change)


def listing(parameter="{{ name }} {{ p | tojson }}", others="key != 'properties'", about="t.function.description"):
    """Spells out each tool, and writes each parameter by itself."""
    return (
        "{% if tools %}" + OPEN + "system\n{% for t in tools %}{{ t.function.name }} {{ " + about + " }}"
        "{% for name, p in t.function.parameters.properties | items %}" + parameter + "{% endfor %}"
        "{% for key, value in t.function.parameters | items if " + others + " %}{{ value | tojson }}{% endfor %}"
        "{% endfor %}" + CLOSE + "{% endif %}"
    )


def without(key):
    return listing("{{ name }}{% for k, v in p | items if k != '" + key + "' %}{{ v | tojson }}{% endfor %}")


case("tools_are_spelled_out_whole", {}, tools=listing())
case("titles_are_left_out", {}, tools=without("title"))
case("parameters_are_left_out", {SCHEMA: "fail"}, "chat.tools", "properties.town", tools=listing(""))
case("types_are_left_out", {SCHEMA: "warn"}, "chat.tools", "town.type is", tools=without("type"))
case("enums_are_left_out", {SCHEMA: "warn"}, "chat.tools", "town.enum", "may choose from", tools=without("enum"))
case("items_are_left_out", {SCHEMA: "warn"}, "chat.tools", "town.items.type", tools=without("items"))
case("unions_are_left_out", {SCHEMA: "warn"}, "chat.tools", "town.anyOf.0.type", tools=without("anyOf"))
case("fields_are_left_out", {SCHEMA: "warn"}, "chat.tools", "town.properties.bank is", tools=without("properties"))
case("defaults_are_left_out", {SCHEMA: "note"}, "chat.tools", "town.default", tools=without("default"))
case("definitions_are_left_out", {SCHEMA: "warn"}, "chat.tools", "$defs", tools=listing(others="key == 'required'"))
case("description_is_left_out", {SCHEMA: "warn"}, "chat.tools", "whatever description", tools=listing(about="''"))
case(
    "parameter_is_taken_for_a_keyword",
    {SCHEMA: "warn"},
    "chat.tools",
    "properties.required is",
    "a parameter named required",
    tools=listing("{% if name != 'required' %}{{ name }} {{ p | tojson }}{% endif %}"),
)
case(
    "list_of_types_crashes",
    {CRASH: "warn"},
    "chat.tools",
    "a list of types",
    tools=listing("{{ name + (p.type or '') }}{{ p | tojson }}"),
)
case(
    "absent_description_crashes",
    {CRASH: "warn"},
    "chat.tools",
    "has no description",
    tools=listing(about="'- ' + t.function.description"),
)
case(
    "absent_type_recurses_without_end",
    {CRASH: "warn"},
    "chat.tools",
    "RecursionError",
    tools="{% macro kind(p) %}{{ '' if p.type else kind(p) }}{% endmacro %}"
    + listing("{{ name }}{{ kind(p) }}{{ p | tojson }}"),
)
case(
    "own_text_is_escaped",
    {"template-text-escaped": "fail"},
    "chat.content",
    "&lt;",
    tools=PIECES["tools"].replace("tools | tojson", "tools | tojson }}{{ '<tools>' + 'end' | safe"),
)
case("own_text_has_entities", {}, tools=PIECES["tools"].replace("system\n", "system\nWrite &lt; for less than."))


def each_argument(one):
    arguments = "c.function.arguments"
    loop = f"{{% for key, value in {arguments} | items %}}{one}{{% endfor %}}"
    return f"{{% if {arguments} is string %}}{{{{ {arguments} }}}}{{% else %}}{loop}{{% endif %}}"


AS_XML = "<{{ key }}>{{ value if value is string else value | tojson }}"
case("call_is_json", {}, call=JSON_CALL)
case("call_is_xml", {}, arguments=each_argument(AS_XML))
case(
    "false_arguments_are_left_out",
    {CHANGED: "warn"},
    "chat.arguments",
    "another value",
    "false",
    arguments=each_argument("{% if value or value is none %}" + AS_XML + "{% endif %}"),
)
case(
    "null_arguments_are_left_out",
    {CHANGED: "note"},
    "chat.arguments",
    "null",
    arguments=each_argument("{% if value is not none %}" + AS_XML + "{% endif %}"),
)
case(
    "booleans_are_pythons",
    {CHANGED: "fail"},
    "chat.arguments",
    "True",
    arguments=each_argument('"{{ key }}": {{ value if value is boolean else value | tojson }}, '),
)
case(
    "numbers_are_quoted",
    {CHANGED: "fail"},
    "chat.arguments",
    "7301",
    arguments=each_argument('"{{ key }}": {{ (value | string if value is number else value) | tojson }}, '),
)
case("call_is_python", {}, arguments="(" + each_argument("{{ key }}={{ value | tojson }}, ") + ")")
case(
    "python_strings_are_not_escaped",
    {CHANGED: "warn"},
    "chat.arguments",
    "without escaping",
    arguments="(" + each_argument("""{{ key }}={{ "'" + value + "'" if value is string else value | tojson }}, """),
)
case(
    "call_is_lost_beside_text",
    {DROP: "fail"},
    "chat.content",
    "leaves it out",
    "tool call never reaches",
    calls="([] if m.content else m.tool_calls or [])",
)


def labelled(label):
    """Writes a label before each result. `calls` has the calls of the message before the results."""
    find = "{% set calls = (messages[:loop.index0] | selectattr('tool_calls') | list)[-1].tool_calls %}"
    return PIECES["header"] + "{% if m.role == 'tool' %}" + find + label + ": {% endif %}"


def by_id(test, write="c.function.name"):
    loop = f"{{% for c in calls %}}{{% if {test} %}}{{% set found.label = {write} %}}{{% endif %}}{{% endfor %}}"
    return labelled("{% set found = namespace(label=m.name) %}" + loop + "{{ found.label }}")


case("results_are_found_by_id", {}, header=by_id("c.id and c.id == m.tool_call_id"))
case("results_have_their_ids", {}, header=labelled("{{ m.tool_call_id }}"))
case("ids_follow_the_arguments", {}, arguments=PIECES["arguments"] + "{{ c.id }}")
case(
    "absent_ids_count_as_equal",
    {MISATTRIBUTED: "warn"},
    "chat.results",
    "as those of forecast",
    "no tool_call_id",
    header=by_id("c.id == m.tool_call_id"),
)
case(
    "absent_ids_give_one_number",
    {MISATTRIBUTED: "warn"},
    "chat.results",
    "the same label",
    header=by_id("c.id == m.tool_call_id", "loop.index"),
)
case(
    "results_take_the_first_calls_id",
    {MISATTRIBUTED: "warn"},
    "chat.results",
    "as those of call00000",
    header=labelled("{{ calls[0].id }}"),
)

SPEAKING = "{{ bos_token }}{{ 'Speak as ' + voice + ', in ' + language }}" + TEMPLATE.replace("{{ bos_token }}", "")


@cases.fault({"template-needs-variable": "warn"}, "files chat.variables", "language", "voice")
def needs_two_variables(r):
    r.use_template(SPEAKING)


@cases.healthy()
def variables_are_given(r):
    r.use_template(SPEAKING)
    r.entry["template_variables"] = {"voice": "alto", "language": "Welsh"}


@cases.fault({"template-needs-variable": "warn"}, "files chat.variables", '"voice": "alto"')
def needs_one_of_its_choices(r):
    r.use_template("{% if voice != 'alto' %}{{ raise_exception('Which voice?') }}{% endif %}" + TEMPLATE)


@cases.healthy()
def prepares_speech_with_its_engines_functions(r):
    r.use_template("{{ to_phonemes(messages[0].content) }}")


@cases.fault({"template-broken": "fail"}, "files chat.markers", "to_phonemes")
def chat_calls_an_unknown_function(r):
    r.use_template("{{ to_phonemes('a') }}" + TEMPLATE)


def with_instructions(r, before, after):
    r.use_template(TEMPLATE.replace("{{ message.content }}", before + "{{ message.content }}" + after))


@cases.healthy(byte_level)
def instructions_have_headings(r):
    sections = (f"<{name}>Be kind.</{name}>" for name in ("house_rules", "the_roles", "the_tone"))
    with_instructions(r, "See <house_rules>. " + "".join(sections), "")


@cases.fault({"template-marker-split": "warn"}, "files chat.markers", "<user_turn>")
def messages_stand_in_split_tags(r):
    with_instructions(r, "<user_turn>", "</user_turn>")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("requests"))


@pytest.mark.slow
@cases.each()
def test_case(run, case):
    case.verify(run)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["needs_two_variables", "variables_are_given"])
def test_the_engine_is_tried_with_the_variables(run, name):
    statuses = {cell["check"]: cell["status"] for cell in run.cells(name) if cell["backend"] == "hf"}
    assert (statuses["chat.ids"], statuses["eos.generation"]) == ("pass", "pass")


def test_a_drawn_tool_is_what_pydantic_writes():
    class Place0(BaseModel):
        bank: str

    class Arguments(BaseModel):
        town: list[Place0] | None

    def untitled(schema):
        return json.loads(json.dumps(schema), object_hook=lambda part: {k: v for k, v in part.items() if k != "title"})

    outline = ToolOutline([Parameter(layers=["union", "array", "reference"], is_described=False)], style="pydantic")
    assert untitled(outline.definition()["function"]["parameters"]) == untitled(Arguments.model_json_schema())
