"""Conformance tests for the tokenizer files of language models, across engines."""

# Workers import this package under other interpreters, so it imports nothing until a name is asked for.
__version__ = "0.3.0"
__all__ = ["CheckFailedError", "Report", "TokparityCallback", "TokparityError", "check"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tokparity.api import check
    from tokparity.api.callback import TokparityCallback
    from tokparity.api.report import CheckFailedError, Report
    from tokparity.core.errors import TokparityError
else:

    def __getattr__(name: str) -> object:
        from tokparity.api import import_without_drawing

        if name not in __all__:
            raise AttributeError(f"module 'tokparity' has no attribute {name!r}")
        modules = {"check": "api", "TokparityCallback": "api.callback", "TokparityError": "core.errors"}
        module = modules.get(name, "api.report")
        return getattr(import_without_drawing(f"tokparity.{module}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
