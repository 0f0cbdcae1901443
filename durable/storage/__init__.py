"""The SQL, over a small database interface. Parameter ?1 of every statement is the partition."""
