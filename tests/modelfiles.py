"""Modelfiles for the small releases."""

from releases import CLOSE, OPEN

MESSAGES = (
    "{{- range .Messages }}" + OPEN + "{{ .Role }}\n{{ .Content }}" + CLOSE + "\n{{ end }}" + OPEN + "assistant\n"
)
# For the release of agent.py, with calls in JSON.
AGENT = (
    "{{- if .Tools }}" + OPEN + "system\n{{ .Tools }}" + CLOSE + "{{ end }}"
    "{{- range .Messages }}" + OPEN + "{{ .Role }}\n{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}"
    "{{ .Content }}{{ if .ToolCalls }}<call>{{ range .ToolCalls }}"
    '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}</call>{{ end }}'
    + CLOSE + "{{ end }}" + OPEN + "assistant\n"
)  # fmt: skip


def modelfile(template=MESSAGES, stops=(CLOSE,), more=""):
    lines = ["FROM ./model.gguf", *[f'TEMPLATE """{template}"""'] * bool(template)]
    return "\n".join([*lines, *(f'PARAMETER stop "{stop}"' for stop in stops), more])
