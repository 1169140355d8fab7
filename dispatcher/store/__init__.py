"""The SQL database: tables, connections and batching."""
