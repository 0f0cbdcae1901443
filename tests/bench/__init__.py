"""Benchmarks for any SSP2 server that has the example app's tables, rules and tokens. Host only."""
