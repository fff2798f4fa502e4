"""The Parquet feature store, and extraction into it."""
