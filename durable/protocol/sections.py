"""A response's frames, sorted into its parts (§1.6). Every client reads its replies through this."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from durable.protocol import responses as r
from durable.protocol.frame import Frame


@dataclass
class Section:
    """What a response holds for one subscription."""

    start: r.SubStart
    body: list[Frame]
    end: r.SubEnd

    @property
    def commits(self) -> list[r.CommitFrame]:
        return [frame for frame in self.body if isinstance(frame, r.CommitFrame)]

    @property
    def segments(self) -> list[r.SegmentInline | r.SegmentRef]:
        return [frame for frame in self.body if isinstance(frame, r.SegmentInline | r.SegmentRef)]


@dataclass
class Sorted:
    """What follows a response's header."""

    lease: r.Lease | None = None
    results: list[r.PushResult] = field(default_factory=list)
    details: list[r.PushResultDetails] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    """Without one that an error cut short, of which a client may apply nothing."""
    error: r.ErrorFrame | None = None


def sort_frames(frames: Iterable[Frame]) -> Sorted:
    """Takes frames in an order that the codec has accepted."""
    found, start, body = Sorted(), None, list[Frame]()
    for frame in frames:
        if isinstance(frame, r.Lease):
            found.lease = frame
        elif isinstance(frame, r.PushResult):
            found.results.append(frame)
        elif isinstance(frame, r.PushResultDetails):
            found.details.append(frame)
        elif isinstance(frame, r.ErrorFrame):
            found.error = frame
        elif isinstance(frame, r.SubStart):
            start, body = frame, []
        elif start and isinstance(frame, r.SubEnd):
            found.sections.append(Section(start, body, frame))
            start = None
        elif start:
            body.append(frame)
    return found
