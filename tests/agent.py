"""A small template that takes every form of conversation, for tests to break one part of."""

from releases import CLOSE, EOS, OPEN, byte_level

PIECES = {
    "tools": "{% if tools %}" + OPEN + "system\n{{ tools | tojson }}" + CLOSE + "{% endif %}",
    "messages": "messages",
    "header": OPEN + "{{ m.role }}{{ '\\n' }}",
    "thought": "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}",
    "text": "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content or [] %}"
    "{{ p.text if p.type == 'text' else '<|picture|>' if p.type == 'image' }}{% endfor %}{% endif %}",
    "calls": "m.tool_calls or []",
    "arguments": "{{ c.function.arguments if c.function.arguments is string else c.function.arguments | tojson }}",
    "end": CLOSE,
    "prompt": "",
    "mask": ("", ""),
}

JSON_CALL = '<call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</call>'


def template(**changes):
    p = PIECES | changes
    one_call = p.get("call") or "<call>{{ c.function.name }} " + p["arguments"] + "</call>"
    call = "{% for c in " + p["calls"] + " %}" + one_call + "{% endfor %}"
    reply = p["mask"][0] + p["thought"] + p["text"] + call + p["end"] + p["mask"][1]
    lines = [
        "{{ bos_token }}" + p["tools"] + "{% for m in " + p["messages"] + " %}",
        p["header"] + "{% if m.role == 'assistant' %}",
        reply + "{% else %}",
        p["text"] + p["end"] + "{% endif %}{% endfor %}{% if add_generation_prompt %}",
        OPEN + "assistant{{ '\\n' }}" + p["prompt"] + "{% endif %}",
    ]
    return "\n".join(lines)


def agent(release=None, **changes):
    release = release or byte_level()
    for token in ("<think>", "</think>", "<call>", "</call>", "<|picture|>"):
        release.append(token, special=False)
    release.use_template(template(**changes))
    release.generation_config["eos_token_id"] = [release.id(CLOSE), release.id(EOS)]
    return release


def caller():
    """It writes calls and reasoning in the commonest syntax, and has no GGUF."""
    release = agent(
        arguments='{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}',
        prompt="{% if enable_thinking is false %}<think></think>{% endif %}",
    )
    release.use_template(release.tokenizer_config["chat_template"].replace("<call>{{ c.function.name }} ", "<call>"))
    release.rename("<call>", "<tool_call>")
    release.rename("</call>", "</tool_call>")
    release.gguf.clear()
    return release
