"""The one reader of users' tables, and a CSV writer that is safe to open in a spreadsheet."""

from wayside.tables.header import Aliases, plain_name
from wayside.tables.reader import read_blocks, read_table
from wayside.tables.table import Table
from wayside.tables.writer import write_csv

__all__ = ["Aliases", "Table", "plain_name", "read_blocks", "read_table", "write_csv"]
