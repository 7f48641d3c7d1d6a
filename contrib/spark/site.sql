-- The hours, the load and the forecasts of `iolens site`, as views for Spark and for DuckDB.
-- docs/site.md explains the rules. run.py and duckdb.sql provide what this file needs:
--   jobs, findings, mounts   the tables of `iolens export`
--   settings                 one row of since_time, until_time and ranks_per_node, which may be null

-- Each log, but for Darshan's logs of jobs that have iolens logs too.
CREATE OR REPLACE TEMPORARY VIEW known_logs AS
WITH marked AS (
  SELECT *, max(CASE WHEN format = 'darshan' THEN 0 ELSE 1 END)
    OVER (PARTITION BY uid, split_part(job_id, '.', 1)) AS has_ours
  FROM jobs
), kept AS (
  SELECT j.*, unix_micros(start_time) AS start_us, unix_micros(end_time) AS end_us,
    unix_micros(s.since_time) AS since_us, unix_micros(s.until_time) AS until_us,
    coalesce(nullif(step_nodes, 0), nullif(hosts, 0), greatest(1, ceil(ranks / s.ranks_per_node))) AS own_nodes
  FROM marked j CROSS JOIN settings s
  WHERE format <> 'darshan' OR has_ours = 0
)
SELECT log_id, job_key, job_id, ranks, cut_short, start_us, end_us, until_us, own_nodes,
  CASE WHEN step IS NULL THEN 0 ELSE 1 END AS is_step,
  coalesce(k.user, CAST(uid AS STRING)) AS user_name, coalesce(account, '(none)') AS account,
  coalesce(k.partition, '(none)') AS partition_name, coalesce(program, '(none)') AS program,
  bytes_read, bytes_written, metadata_calls, io_wait_s,
  (end_us - start_us) / 1e6 AS run_s, least(lost_s, (end_us - start_us) / 1e6) AS lost_s,
  max(greatest(nodes, own_nodes)) OVER job AS job_nodes,
  max(greatest(gpus, step_gpus, gpus_used, 0)) OVER job AS job_gpus,
  -- A job counts in the period in which it started.
  coalesce(min(start_us) OVER job >= since_us, true) AND coalesce(min(start_us) OVER job < until_us, true) AS counts
FROM kept k
WINDOW job AS (PARTITION BY job_key);

-- Each job's time is cut wherever one of its logs starts or ends. Logs that run together each stand
-- for their own nodes, but the job never loses a greater share than the worst of them does.
CREATE OR REPLACE TEMPORARY VIEW job_seconds AS
WITH edges AS (
  SELECT job_key, start_us AS from_us FROM known_logs WHERE counts
  UNION SELECT job_key, end_us FROM known_logs WHERE counts
), cuts AS (
  SELECT job_key, from_us, lead(from_us) OVER (PARTITION BY job_key ORDER BY from_us) AS to_us FROM edges
), shares AS (
  SELECT c.job_key, from_us, (to_us - from_us) / 1e6 AS seconds, is_step,
    least(sum(own_nodes * lost_s / run_s) / least(sum(own_nodes), max(job_nodes)), max(lost_s / run_s)) AS share
  FROM cuts c JOIN known_logs l ON l.job_key = c.job_key AND start_us <= from_us AND from_us < end_us
  GROUP BY c.job_key, from_us, to_us, is_step
), stretches AS (
  SELECT job_key, seconds, max(is_step) AS has_step, sum(is_step * share) AS of_steps,
    sum((1 - is_step) * share) AS of_others
  FROM shares GROUP BY job_key, from_us, seconds
), sums AS (
  SELECT job_key, sum(seconds) AS held, sum(seconds * has_step) AS in_steps,
    sum(seconds * of_steps) AS by_steps, sum(seconds * of_others) AS of_others
  FROM stretches GROUP BY job_key
)
-- A script stages its data between the steps. What does not fit there may be the steps' seconds.
SELECT job_key, held, by_steps, greatest(least(of_others, held - in_steps), of_others - by_steps, 0) AS by_others
FROM sums;

-- Each log's part of its job's hours. While a step runs, the batch script only waits for it.
CREATE OR REPLACE TEMPORARY VIEW log_hours AS
WITH weighed AS (
  SELECT *, lost_s * own_nodes AS losing, 1e-9 + own_nodes
    * greatest(0, run_s - lost_s - (1 - is_step) * sum(is_step * run_s) OVER (PARTITION BY job_key)) AS working
  FROM known_logs WHERE counts
), shared AS (
  SELECT w.*,
    coalesce(CASE is_step WHEN 1 THEN by_steps ELSE by_others END * losing
      / nullif(sum(losing) OVER (PARTITION BY w.job_key, is_step), 0), 0) / 3600 AS lost_hours,
    greatest(held - by_steps - by_others, 0) * working / sum(working) OVER (PARTITION BY w.job_key) / 3600 AS other_hours
  FROM weighed w LEFT JOIN job_seconds s ON s.job_key = w.job_key
)
SELECT *, (lost_hours + other_hours) * job_nodes AS node_hours, (lost_hours + other_hours) * job_gpus AS gpu_hours,
  lost_hours * job_nodes AS lost_node_hours, lost_hours * job_gpus AS lost_gpu_hours
FROM shared;

-- What each log adds to each row, with the share of its lost hours that goes there.
CREATE OR REPLACE TEMPORARY VIEW log_parts AS
WITH faults AS (
  SELECT log_id, code, lost_s FROM findings
  UNION ALL
  SELECT l.log_id, '(no finding)', l.lost_s - coalesce(sum(f.lost_s), 0)
  FROM known_logs l LEFT JOIN findings f ON f.log_id = l.log_id
  GROUP BY l.log_id, l.lost_s HAVING l.lost_s - coalesce(sum(f.lost_s), 0) > 1e-6
), uses AS (
  SELECT *, read_time_s + write_time_s + meta_time_s AS time_s FROM mounts
)
SELECT log_id, kind, 1e0 AS lost_share, bytes_read, bytes_written, metadata_calls,
  CASE kind WHEN 'user' THEN user_name WHEN 'account' THEN account WHEN 'partition' THEN partition_name
    ELSE program END AS name
FROM known_logs CROSS JOIN (VALUES ('user'), ('account'), ('partition'), ('program')) AS kinds (kind)
UNION ALL
SELECT l.log_id, 'finding', CASE WHEN l.lost_s > 0 THEN least(1, f.lost_s / l.lost_s) ELSE 0 END,
  bytes_read, bytes_written, metadata_calls, code
FROM known_logs l JOIN faults f ON f.log_id = l.log_id
UNION ALL
SELECT l.log_id, 'mount',
  CASE WHEN lost_s > 0 AND time_s > 0
    THEN least(1, io_wait_s / lost_s) * time_s / sum(time_s) OVER (PARTITION BY l.log_id) ELSE 0 END,
  u.bytes_read, u.bytes_written, u.metadata_calls, mount
FROM known_logs l JOIN uses u ON u.log_id = l.log_id;

-- The `rows` of `iolens site --json --by KIND`, for every kind.
CREATE OR REPLACE TEMPORARY VIEW site_rows AS
SELECT kind, name AS key, count(DISTINCT job_key) AS jobs, sum(node_hours) AS node_hours, sum(gpu_hours) AS gpu_hours,
  sum(lost_node_hours * lost_share) AS lost_node_hours, sum(lost_gpu_hours * lost_share) AS lost_gpu_hours,
  sum(p.bytes_read) AS bytes_read, sum(p.bytes_written) AS bytes_written, sum(p.metadata_calls) AS metadata_calls
FROM log_parts p JOIN log_hours h ON h.log_id = p.log_id
GROUP BY kind, name;

-- Who moved the most, and who made the most metadata calls, on each file system.
CREATE OR REPLACE TEMPORARY VIEW mount_users AS
SELECT mount, user_name AS key, count(DISTINCT job_key) AS jobs, sum(m.bytes_read) AS bytes_read,
  sum(m.bytes_written) AS bytes_written, sum(m.metadata_calls) AS metadata_calls
FROM mounts m JOIN known_logs l ON l.log_id = m.log_id
WHERE counts GROUP BY mount, user_name;

CREATE OR REPLACE TEMPORARY VIEW worth_a_call AS
SELECT max(job_id) AS job_id, sum(node_hours) AS node_hours, sum(gpu_hours) AS gpu_hours,
  sum(lost_node_hours) AS lost_node_hours, sum(lost_gpu_hours) AS lost_gpu_hours
FROM log_hours GROUP BY job_key HAVING sum(log_hours.lost_node_hours) > 0
ORDER BY sum(log_hours.lost_node_hours + log_hours.lost_gpu_hours) DESC LIMIT 10;

-- For each user, program and number of ranks, the range of each figure among the last 39 whole runs.
CREATE OR REPLACE TEMPORARY VIEW forecasts AS
WITH active AS (
  SELECT *, max(CASE WHEN counts THEN 1 ELSE 0 END) OVER (PARTITION BY user_name, program, ranks) AS is_active
  FROM known_logs WHERE counts OR coalesce(start_us < until_us, true)
), aged AS (
  SELECT *, row_number() OVER (PARTITION BY user_name, program, ranks ORDER BY start_us DESC) AS age
  FROM active WHERE is_active = 1 AND NOT cut_short
), figures AS (
  SELECT user_name, program, ranks, name,
    CASE name WHEN 'run_time_s' THEN run_s WHEN 'io_wait_s' THEN io_wait_s WHEN 'bytes_read' THEN bytes_read
      WHEN 'bytes_written' THEN bytes_written ELSE metadata_calls END AS amount
  FROM aged CROSS JOIN
    (VALUES ('run_time_s'), ('io_wait_s'), ('bytes_read'), ('bytes_written'), ('metadata_calls')) AS names (name)
  WHERE age <= 39
), placed AS (
  SELECT *, row_number() OVER (PARTITION BY user_name, program, ranks, name ORDER BY amount) AS place,
    count(*) OVER (PARTITION BY user_name, program, ranks, name) AS runs
  FROM figures
)
SELECT user_name, program, ranks, name, runs,
  max(CASE WHEN place = greatest(1, floor((runs + 1) / 20)) THEN amount END) AS low, median(amount) AS expected,
  max(CASE WHEN runs + 1 - place = greatest(1, floor((runs + 1) / 20)) THEN amount END) AS high
FROM placed WHERE runs >= 5 GROUP BY user_name, program, ranks, name, runs;
