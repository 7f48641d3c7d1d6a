"""Runs queries on the views of site.sql under Spark, and prints each result as a line of JSON.

spark-submit run.py TABLES "SELECT * FROM site_rows WHERE kind = 'user'"
"""

import argparse
import json
from datetime import datetime
from pathlib import Path

from pyspark.sql import SparkSession


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", help="the folder of `iolens export --append`")
    parser.add_argument("queries", nargs="+", metavar="query")
    parser.add_argument("--since", type=datetime.fromisoformat, help="a date or a time")
    parser.add_argument("--until", type=datetime.fromisoformat)
    parser.add_argument("--ranks-per-node", type=int)
    arguments = parser.parse_args()

    spark = SparkSession.builder.appName("iolens site").getOrCreate()
    for table in ("jobs", "findings", "mounts"):
        # A day that a later release wrote may have more columns.
        rows = spark.read.option("mergeSchema", "true").parquet(f"{arguments.tables}/{table}")
        rows.createOrReplaceTempView(table)
    spark.sql(
        "SELECT CAST(:since AS TIMESTAMP) AS since_time, CAST(:until AS TIMESTAMP) AS until_time,"
        " CAST(:ranks AS BIGINT) AS ranks_per_node",
        {"since": arguments.since, "until": arguments.until, "ranks": arguments.ranks_per_node},
    ).createOrReplaceTempView("settings")
    for statement in Path(__file__).with_name("site.sql").read_text().split(";\n")[:-1]:
        spark.sql(statement)
    for view in ("known_logs", "log_hours"):
        spark.catalog.cacheTable(view)
    for query in arguments.queries:
        print(json.dumps([row.asDict() for row in spark.sql(query).collect()], default=str))
    spark.stop()


if __name__ == "__main__":
    main()
