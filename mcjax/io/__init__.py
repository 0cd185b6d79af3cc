"""Tables, graphs and transition matrices from files, as plain arrays.

Each reader lists in `notes` all that it did to the input, and refuses what is ambiguous.
"""

from mcjax.io._graph import Graph, read_graph
from mcjax.io._graph import is_graph_name as is_graph_name
from mcjax.io._matrix import Matrix, read_matrix
from mcjax.io._table import Table, read_table
from mcjax.io._table import bundled as bundled

__all__ = ["Graph", "Matrix", "Table", "read_graph", "read_matrix", "read_table"]
