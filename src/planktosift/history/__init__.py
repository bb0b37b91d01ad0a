"""The schema, migrations, queries and backup of history.db. No other package holds SQL for this database."""
