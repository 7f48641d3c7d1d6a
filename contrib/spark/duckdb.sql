-- What site.sql needs, for DuckDB. Set the variable `tables` to the folder of `iolens export --append`
-- first. The variables since_time, until_time and ranks_per_node may be set too.

CREATE OR REPLACE TEMPORARY MACRO unix_micros(moment) AS epoch_us(moment);
CREATE OR REPLACE TEMPORARY MACRO exported(name) AS TABLE
  FROM read_parquet(getvariable('tables') || '/' || name || '/day=*/*.parquet', union_by_name = true);

CREATE OR REPLACE TEMPORARY VIEW jobs AS FROM exported('jobs');
CREATE OR REPLACE TEMPORARY VIEW findings AS FROM exported('findings');
CREATE OR REPLACE TEMPORARY VIEW mounts AS FROM exported('mounts');
CREATE OR REPLACE TEMPORARY VIEW settings AS
SELECT getvariable('since_time')::TIMESTAMPTZ AS since_time, getvariable('until_time')::TIMESTAMPTZ AS until_time,
  getvariable('ranks_per_node')::BIGINT AS ranks_per_node;
