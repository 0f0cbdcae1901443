"""Reading responses without decoding the rows of their segments, which is the client's cost and not the server's."""

from bench.errors import BenchError, Retryable
from durable.protocol import responses as r
from durable.protocol.binary import Reader
from durable.protocol.envelope import END, HEADER, read_header, skip_frames
from durable.protocol.frame import Frame

_DECODED: tuple[type[Frame], ...] = (
    r.RespHeader,
    r.PushResult,
    r.SubStart,
    r.CommitFrame,
    r.SegmentRef,
    r.SubEnd,
    r.ErrorFrame,
)
_BY_TYPE = {frame.TYPE: frame for frame in _DECODED}


def is_whole(body: bytes) -> bool:
    return body.endswith(END) and skip_frames(body) + len(END) <= len(body)


def frames_of(body: bytes) -> list[Frame]:
    wire, _ = read_header(body)
    reader = Reader(body)
    reader.at = HEADER.size
    frames: list[Frame] = []
    while frame_type := reader.u8():
        payload = reader.blob()
        if frame_type == r.SegmentInline.TYPE:
            frames.append(r.SegmentInline(payload))
        elif known := _BY_TYPE.get(frame_type):
            frames.append(known.read(Reader(payload), wire))
    if frames and isinstance(error := frames[-1], r.ErrorFrame):
        raise (Retryable if error.retryable else BenchError)(f"the server answered {error.code}: {error.message}")
    return frames


def check_applied(frames: list[Frame], commit_id: str) -> None:
    results = [frame for frame in frames if isinstance(frame, r.PushResult)]
    if [(result.client_commit_id, result.status) for result in results] != [(commit_id, "applied")]:
        outcomes = [getattr(record, "code", result.status) for result in results for record in result.results[:1]]
        raise BenchError(f"a commit was not applied: {', '.join(outcomes) or 'the reply has no result'}")


def changed_rows(frames: list[Frame]) -> list[str]:
    return [change.row_id for frame in frames if isinstance(frame, r.CommitFrame) for change in frame.changes]


def has_data(frames: list[Frame]) -> bool:
    return any(isinstance(frame, r.CommitFrame | r.SegmentInline | r.SegmentRef) for frame in frames)
