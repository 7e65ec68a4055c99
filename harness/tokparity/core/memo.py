"""Working a value out once for the object that it is about."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
_MEMO = "_remembered"


def remembered(compute: F) -> F:
    """The result, or the exception, is kept on the first argument. The others count by their repr."""

    @wraps(compute)
    def recall(owner: object, *arguments: object) -> object:
        memo, key = vars(owner).setdefault(_MEMO, {}), (compute, repr(arguments))
        if key not in memo:
            # The arguments are kept too, or another object could come to have the repr of one.
            try:
                memo[key] = compute(owner, *arguments), None, arguments
            except Exception as error:
                memo[key] = None, error, arguments
        result, raised, _ = memo[key]
        if raised:
            raise raised
        return result

    return cast(F, recall)


def forget(owner: object) -> None:
    vars(owner).pop(_MEMO, None)
