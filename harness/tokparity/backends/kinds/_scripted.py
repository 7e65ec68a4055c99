"""What the adapters share for servers whose chat endpoint runs inside the worker, on a script in place of a model."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from tokparity.backends.kinds.tokenizers import pipeline_of
from tokparity.backends.kinds.transformers import ROLES, Transformers
from tokparity.backends.protocol import Answer, Chat, Description, Ids, Request, UnsupportedError, is_our_bug
from tokparity.backends.web import assemble_answer, chat_body, completion_body

# Many parsers read the commonest syntax. These are the ones that other models usually borrow, with the best first.
_USUAL_PARSERS = ("qwen", "hermes", "qwen3_coder", "llama3_json", "llama3", "deepseek_r1", "deepseek-r1", "qwen3")


def steps_of(request: Request) -> Iterator[Ids]:
    """Yield the tokens that each step of the engine gives. The script starts again if nothing ends the reply."""
    script = request["script"]
    cuts = request.get("cuts", range(1, len(script)))
    return itertools.cycle(script[start:end] for start, end in itertools.pairwise([0, *cuts, len(script)]))


class ScriptedServer(Transformers):
    """A server that wraps a tokenizer of transformers, and whose own chat handler answers from a script."""

    title: str
    model_type: str  # from config.json

    @abstractmethod
    def stops(self) -> list[int]:
        """Return the ids that end a reply when the request names none."""

    @abstractmethod
    def parsers(self) -> dict[str, list[str]]:
        """List the engine's parsers, under the keys by which models.yaml names them."""

    @abstractmethod
    def prompt(self, body: dict[str, Any]) -> tuple[str | None, list[int]]:
        """Render a chat request. Return the prompt's text, if the engine makes one, and its ids."""

    @abstractmethod
    def complete(self, body: dict[str, Any], request: Request) -> tuple[list[Any], Ids]:
        """Answer with the request's script. Return the JSON of the response or of each event, and the sampled ids."""

    def describe(self) -> Description:
        tokenizer = self.tokenizer
        attributes = {role: f"{role}_token_id" for role in ROLES}
        not_run = f"{self.title}'s loop needs a GPU, and is not run: see reply.plain for its stop rule and stream"
        description: Description = {
            "size": len(tokenizer),
            "roles": {role: getattr(tokenizer, name) for role, name in attributes.items() if hasattr(tokenizer, name)},
            "stops": self.stops(),
            "parsers": {key: sorted(names, key=self._parser_rank) for key, names in self.parsers().items()},
            "cannot_generate": not_run,
        }
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            description["pipeline"] = pipeline_of(backend)
            own_package = f"{self.title.lower()}."
            wrapped_class = next(
                base for base in type(tokenizer).__mro__ if not base.__module__.startswith(own_package)
            )
            description["tokenizer_class"] = wrapped_class.__name__
        return description

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [tuple(self.tokenizer.encode(text, add_special_tokens=wrap)) for text in texts]

    def render(self, chat: Chat) -> str:
        text, ids = self._prompt_of(chat)
        return text or self.decode([ids], False)[0]

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        _, ids = self._prompt_of(chat)
        return ids

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        return [self.ask(request, {}) for request in requests]

    def ask(self, request: Request, options: dict[str, Any]) -> Answer:
        """Send one chat request, with `options` added to its body."""
        body = completion_body(request) | {"stream": request["stream"]} | options
        try:
            responses, ids = self.complete(body, request)
        except Exception as error:  # a real server would answer with this, or would not start with these parsers
            if is_our_bug(error):
                raise
            error_type = type(error).__name__
            return assemble_answer([]) | {"error": f"{error_type}: {error}", "error_type": error_type}
        answer = assemble_answer(responses)
        if "error" not in answer:
            answer["ids"] = ids
        return answer

    def _prompt_of(self, chat: Chat) -> tuple[str | None, Ids]:
        for message in chat["messages"]:
            content = message.get("content")
            if isinstance(content, list) and any(part.get("type") != "text" for part in content):
                raise UnsupportedError(
                    f"{self.title} takes pictures only with the model's own code, which is not loaded"
                )
        text, ids = self.prompt(chat_body(chat))
        return text, tuple(ids)

    def _parser_rank(self, parser: str) -> tuple[bool, int]:
        """Order parsers for advice: first those that are named after the architecture, and then the usual ones."""
        model_family = _family_name(self.model_type)
        parser_family = _family_name(parser)
        is_alike = model_family.startswith(parser_family) or parser_family.startswith(model_family)
        return not (model_family and is_alike), (*_USUAL_PARSERS, parser).index(parser)


def _family_name(name: str) -> str:
    return name.replace("_", "").replace("-", "").rstrip("0123456789")
