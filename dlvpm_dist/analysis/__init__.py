"""Statistics on DLV scores. Each analysis is a function of tables that returns a table."""
