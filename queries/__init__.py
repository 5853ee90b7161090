"""Every analysis, as a SQL file, and a sample query list. `querymill.sinks.sql` runs them.

A file at this level is a named analysis: its first line says what it shows, and each `-- :name` line is a
parameter. Start at views/searches.sql, which says when two rows are the same search. The other views build
on it. report/ and bench/ hold the queries of those two commands.

The tables of a glob have a column `snapshot`, and those of one folder do not. `SELECT *, '' AS snapshot`
suits both, because a table's own column wins: one folder reads as a snapshot with no name.
"""
