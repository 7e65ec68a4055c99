"""Caching a function's result on the object that it is about, so that it goes when the object does."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
_MEMO = "_remembered"


def remembered(compute: F) -> F:
    """Cache a function's result, or its exception, on its first argument. The repr of the others is the key."""

    @wraps(compute)
    def recall(owner: object, *arguments: object) -> object:
        memo = vars(owner).setdefault(_MEMO, {})
        key = (compute, repr(arguments))
        if key not in memo:
            # The arguments are kept alive, since a new object could reuse an address and so get the same repr.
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
    """Drop everything that `remembered` has cached on this object."""
    vars(owner).pop(_MEMO, None)
