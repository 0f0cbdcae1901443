"""An identity that can be made reaches the object."""

import enum
import math
from datetime import datetime
from uuid import UUID

import msgspec
import pytest

from durable import Identity, rpc
from durable.rpc import CALL_VERSION, Call, decode_call
from office import app
from support.servers import refused


class Team(enum.Enum):
    RED = "red"


def arriving(**fields):
    """As the object has it from the Worker, and then from a socket's attachment."""
    identity = decode_call(Call(CALL_VERSION, "sync", Identity("alice", "tenant", **fields)).encode()).identity
    return msgspec.msgpack.decode(msgspec.msgpack.encode(identity), type=Identity)


@pytest.mark.parametrize(
    ("given", "held"),
    [
        ([7, True, "a"], ["7", "true", "a"]),
        (7, ["7"]),
        ("abc", ["abc"]),
        ({"a"}, ["a"]),
        (range(2), ["0", "1"]),
        ((Team.RED, UUID(int=0)), ["red", str(UUID(int=0))]),
        (Team.RED, ["red"]),
    ],
)
def test_scope_values_become_text(given, held):
    assert arriving(scopes={"project_id": given}).scopes == {"project_id": held}


@pytest.mark.parametrize(("given", "kept"), [(1500.9, 1500), (-1, 0), (2**70, 2**53 - 1), (math.inf, 2**53 - 1)])
def test_the_expiry_becomes_an_integer(given, kept):
    assert arriving(expires_at_ms=given).expires_at_ms == kept


def test_a_watch_socket_refuses_a_claim_that_it_cannot_keep(in_process):
    world = in_process(app)
    with refused("operation.invalid_request"):
        world.ask(rpc.WATCH, identity=Identity("alice", "tenant", claims={"n": 2**70}))


def test_claims_arrive_as_json():
    assert arriving(claims={"teams": {Team.RED}, "n": None}).claims == {"teams": ["red"], "n": None}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("scopes", scopes) for scopes in (None, ["p"], {7: ["p"]})),
        *(("scopes", {"p": held}) for held in (None, [None], [1.5], [["a"]], b"ab", [object()], ["\ud800"])),
        *(("claims", claims) for claims in (None, [], {"user": object()}, {"name": "\ud800"})),
        *(("expires_at_ms", time) for time in ("1500", True, math.nan, datetime(2030, 1, 1))),
    ],
)
def test_what_could_not_reach_the_object_is_refused_where_it_is_made(field, value):
    with pytest.raises(ValueError, match=field):
        Identity("alice", "tenant", **{field: value})
