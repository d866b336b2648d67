-- The ledger of the changefeed `frozen`, in format 1. Every later release has to read this file as it is.
CREATE DATABASE IF NOT EXISTS tidb_cdc;
CREATE TABLE IF NOT EXISTS tidb_cdc.ddl_ts_v1 (ticdc_cluster_id varchar(255), changefeed varchar(255), ddl_ts varchar(18), table_id bigint(21), finished bool, is_syncpoint bool, INDEX (ticdc_cluster_id, changefeed, table_id), PRIMARY KEY (ticdc_cluster_id, changefeed, table_id)) COLLATE utf8mb4_bin;
CREATE TABLE IF NOT EXISTS tidb_cdc.ddl_intent_v1 (ticdc_cluster_id varchar(255), changefeed varchar(255), ddl_ts varchar(20), note text NOT NULL, PRIMARY KEY (ticdc_cluster_id, changefeed, ddl_ts)) COLLATE utf8mb4_bin;
CREATE TABLE IF NOT EXISTS tidb_cdc.syncpoint_v1 (ticdc_cluster_id varchar(255), changefeed varchar(255), primary_ts varchar(18), secondary_ts varchar(18), created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP, INDEX (created_at), PRIMARY KEY (changefeed, primary_ts)) COLLATE utf8mb4_bin;
CREATE TABLE IF NOT EXISTS tidb_cdc.term_v1 (ticdc_cluster_id varchar(255), changefeed varchar(255), upstream_id bigint unsigned, epoch bigint unsigned NOT NULL, PRIMARY KEY (ticdc_cluster_id, changefeed, upstream_id)) COLLATE utf8mb4_bin;
CREATE TABLE IF NOT EXISTS tidb_cdc.fence_v1 (id char(32) PRIMARY KEY, ticdc_cluster_id varchar(255), changefeed varchar(255), upstream_id bigint unsigned, epoch bigint unsigned NOT NULL, connection_id bigint unsigned NOT NULL, host varchar(300) NOT NULL, revoked bool NOT NULL) COLLATE utf8mb4_bin;
-- A syncpoint, a DDL of the trigger that has begun, and for two tables a DDL that has ended and one that has begun.
INSERT INTO tidb_cdc.ddl_ts_v1 VALUES ('default','default/frozen','470000000000000010',-1,1,1);
INSERT INTO tidb_cdc.ddl_ts_v1 VALUES ('default','default/frozen','470000000000000030',0,0,0);
INSERT INTO tidb_cdc.ddl_ts_v1 VALUES ('default','default/frozen','470000000000000020',101,1,0);
INSERT INTO tidb_cdc.ddl_ts_v1 VALUES ('default','default/frozen','470000000000000040',102,0,0);
-- The first has created one table, and may have sent the statement for the second. The other moves rows.
INSERT INTO tidb_cdc.ddl_intent_v1 VALUES ('default','default/frozen','470000000000000030','{"format":1,"step":1,"before":{"version":"9.6.0","definitions":"d228cb68f51a8caf78912b704e49f346","storage":null}}');
INSERT INTO tidb_cdc.ddl_intent_v1 VALUES ('default','default/frozen','470000000000000040','{"format":1,"step":0,"before":{"version":"9.6.0","definitions":"dddddddddddddddddddddddddddddddd","storage":{"server":"3e11fa47-71ca-11e1-9e33-c80aa9429562","ids":"11111111111111111111111111111111"}}}');
INSERT INTO tidb_cdc.syncpoint_v1 VALUES ('default','default/frozen','470000000000000010','0','2026-01-01 00:00:00');
-- The term, and a session of it that has ended.
INSERT INTO tidb_cdc.term_v1 VALUES ('default','default/frozen',7,470000000000000005);
INSERT INTO tidb_cdc.fence_v1 VALUES ('ffffffffffffffffffffffffffffffff','default','default/frozen',7,470000000000000005,4000000000,'localhost:50000',0);
