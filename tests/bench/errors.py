"""How a benchmark fails."""


class BenchError(Exception):
    """A server could not be reached, or gave an answer that no figure should be drawn from."""


class Retryable(BenchError):
    """The server has asked for the request again later."""
