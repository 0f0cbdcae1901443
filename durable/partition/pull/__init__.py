"""The pull half of a round: commits from the log, and bootstraps."""
