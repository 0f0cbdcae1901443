"""No job of the alarm sends a statement that scans."""

from durable import Delete, Put
from durable.settings import DAY_MS
from support.scans import query_plans, scanning_queries
from workshop import Part, parts


def after_a_restore_and_weeks(server, partition, write):
    """Another epoch makes a recount due."""
    write(server.device(partition), "1")
    server.sql("UPDATE _sync_partitions SET counter = 0 WHERE _sync_partition = ?", partition)
    server.evict(partition)
    write(server.device(partition), "2")
    for _ in range(4):
        server.advance_clock(10 * DAY_MS / 1000, partition)
    assert any("AS following" in sql for sql in query_plans(server))
    return scanning_queries(server)


def test_with_blobs(briefs, partition):
    docs = briefs.app.schema.tables["docs"]

    def write(device, name):
        device.upload(b"orphan")
        assert device.commit(Put(docs, docs.row(name, "p", file=device.upload(name.encode())))) == "applied"

    assert after_a_restore_and_weeks(briefs, partition, write) == []


def test_with_versions_to_merge(workshops, partition):
    def write(device, name):
        for each in (Put(parts, Part(name, "s")), Put(parts, Part(name, "s", "nut")), Delete(parts, name)):
            assert device.commit(each) == "applied"

    assert after_a_restore_and_weeks(workshops, partition, write) == []
