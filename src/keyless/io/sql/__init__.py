"""Tables in DuckDB, PostgreSQL and Spark, which are profiled, coded and counted where they are."""
