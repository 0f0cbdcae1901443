CREATE INDEX IF NOT EXISTS _sync_untagged_epochs ON _sync_partitions (epoch) WHERE instr(epoch, '.') = 0;

INSERT OR REPLACE INTO _sync_migrations VALUES ('0002_upgrade.sql', '6ff1214fce6be76075ae2b30e4e760d46911076f0fce318f3ceb210ffb82c46c');
