"""The names and orders that are stored, or sent between two versions. None may follow a rename in the code."""

import json
from contextlib import closing

import apsw
import msgspec
import pytest

from release import internals
from release.app.worker.app import app

NAMED = {
    "Call": "version route identity gzip length subject detail origin",
    "Identity": "actor partition scopes expires_at_ms claims",
    "ServerCommit": "key schema_version changes",
    "RowChange": "table row_id payload if_version if_absent columns",
    "RowCopy": "table scopes index key id_prefix values limit",
    "Grant": "identity origin registration effective dependencies",
    "Registration": "wire schema_version subscriptions",
    "Witness": "epoch counter announced",
    "PruningPass": "epoch after_client lowest_cursor oldest_seen",
}
ORDERED = {
    "Verdict": "seq operations op_index code message details table schema_version row_version row_id row",
    "SocketState": "client_id actor epoch expires_at heard_at live told acked saved_at unacked unheard_bytes "
    "wakes woken_at owing_since missed_presence grant presence must_pull",
    "WatchState": "identity entries",
    "WatchEntry": "request is_new failed",
}
JOBS = "activity blobs cursors expiry heartbeat prune reactions recover segments watches"
STORAGE_KEYS = "activity database due grant presence pruning spilled witness"
ROUTES = (
    "access-changed admin blob commit expect-blob operations realtime retry-reaction revoke-lease rotate-epoch segment "
    "signed-segment sync watch"
)


@pytest.mark.parametrize("name", [*NAMED, *ORDERED])
def test_fields_are_only_added_and_with_defaults(name):
    kind, released = getattr(internals, name), (NAMED | ORDERED)[name].split()
    fields = msgspec.structs.fields(kind)
    assert [field.encode_name for field in fields[: len(released)]] == released
    assert [field.name for field in fields[len(released) :] if field.required] == []
    assert kind.__struct_config__.array_like == (name in ORDERED)


def test_the_tags_of_a_server_write():
    tags = [getattr(internals, name).__struct_config__ for name in ("RowChange", "RowCopy")]
    assert [(each.tag_field, each.tag) for each in tags] == [("type", "RowChange"), ("type", "RowCopy")]


def test_a_declaration_is_stored_as_the_release_stored_it(in_use):
    with closing(apsw.Connection(":memory:")) as database:
        database.execute(in_use.database)
        stored = [text for (text,) in database.execute("SELECT declaration FROM _sync_tables ORDER BY name")]
    shapes = (internals.TableShape.of(table) for _, table in sorted(app.schema.tables.items()))
    assert [msgspec.json.encode(shape).decode() for shape in shapes] == stored


def test_the_line_that_parts_a_migration_from_its_indexes():
    released = "-- Indexes on existing tables. The kit builds what follows this line apart from the rest."
    assert released == internals.INDEX_SECTION


def test_the_sample_has_every_job_key_and_route(in_use):
    """test_stored.py reopens it, so these are the names that it proves."""
    assert set(json.loads(in_use.storage["due"])) >= set(JOBS.split())
    assert {key.partition(":")[0] for key in in_use.storage} >= set(STORAGE_KEYS.split())
    assert set(in_use.notes["calls"]) >= set(ROUTES.split())
