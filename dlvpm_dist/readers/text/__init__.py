"""Bytes to rows of cells: unpacking, delimited text, workbooks, numbers and words."""
