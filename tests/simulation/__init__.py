"""The production partition under a seeded clock, scheduler, network and storage. docs/guarantees.md describes it."""
