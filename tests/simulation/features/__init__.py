"""A world for blobs, CRDT columns, leases, queries, watches and the admin API, under the same faults."""
