"""Layer 2: the SQL database, with its tables, connections and group commits."""
