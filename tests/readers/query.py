"""Runs a query with DuckDB, and prints its rows as JSON."""

import json
import sys

import duckdb

print(json.dumps(duckdb.sql(sys.argv[1]).fetchall(), default=int))
