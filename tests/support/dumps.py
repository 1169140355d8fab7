"""What someone who has the database, but not the secret key, can read."""

from sqlalchemy import inspect

from dispatcher.db import packed_headers


def dump(database):
    with database.read() as connection:
        tables = inspect(connection).get_table_names()
        values = [
            value
            for table in tables
            for row in connection.exec_driver_sql(f"SELECT * FROM {table}")
            for value in row
        ]
        packed = connection.exec_driver_sql("SELECT packed_headers, id FROM webhook_attempts").all()
    values += [packed_headers.unpack(*row) for row in packed if row[0]]
    return "\n".join(map(str, values))
