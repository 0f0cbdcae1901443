"""A sync reply, as a test looks at it."""

from durable.protocol import responses as r
from durable.protocol.envelope import decode_message
from durable.protocol.errors import SyncError
from durable.protocol.sections import sort_frames

MAX_ROUNDS = 1000
"""Of one sync, before a reply that is idle."""


class Reply:
    """A decoded response. Raises SyncError if it holds an ERROR frame."""

    def __init__(self, body: bytes) -> None:
        self.body = body
        header, *self.frames = decode_message(body).frames
        assert isinstance(header, r.RespHeader)
        self.header = header
        parts = sort_frames(self.frames)
        if parts.error:
            raise SyncError(parts.error.code, parts.error.message)
        self.results = parts.results
        self.sections = {section.start.id: section for section in parts.sections}

    @property
    def is_idle(self) -> bool:
        """Whether a client has no reason to pull again."""
        busy = any(section.body or section.start.status == "reset" for section in self.sections.values())
        return not busy and not self.header.reset_required

    @property
    def outcomes(self) -> list[str]:
        """For each commit, "applied", "cached", or the code of its rejection."""
        return [getattr(result.results[0], "code", result.status) for result in self.results]
