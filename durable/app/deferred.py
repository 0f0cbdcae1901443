"""Noticing a hook that returned its work in place of doing it."""

import inspect


def is_deferred(result: object) -> bool:
    """Whether a hook's result is work that has yet to run."""
    return inspect.iscoroutine(result) or inspect.isgenerator(result) or inspect.isasyncgen(result)


def never_ran(result: object) -> TypeError:
    if inspect.iscoroutine(result):
        result.close()
    return TypeError(
        f"the hook returned a {type(result).__name__}, which never ran; look for a yield, or a missing await"
    )
