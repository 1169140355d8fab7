"""The log's time partitions on PostgreSQL. docs/design/architecture.md explains the design.

On SQLite there are none, every `partition_key` is 0, and nothing here changes a statement.
"""
