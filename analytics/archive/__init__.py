"""The log as Parquet segments."""
