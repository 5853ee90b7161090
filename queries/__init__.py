"""Every analysis, as a SQL file, and a sample query list. `querymill.sinks.sql` runs them.

A file at this level is a named analysis: its first line says what it shows, and each `-- :name` line is a
parameter. They build on views/, which is best read in this order: searches.sql (when two rows are the same
search), ranks.sql (where a site stands) and trends.sql (comparing like with like). report/, bench/ and ask/
hold the queries of those commands.

The tables of a glob have a column `snapshot`, and those of one folder do not. `SELECT *, '' AS snapshot`
suits both, because a table's own column wins: one folder reads as a snapshot with no name.
"""
