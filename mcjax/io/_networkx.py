"""Text as NetworkX writes it: nodes such as (0, 0), dictionaries of attributes, adjacency lists."""

import re
from itertools import islice
from os.path import commonprefix

import pandas as pd

from mcjax.io._grid import Grid, read_grid
from mcjax.io._source import Source

Edge = tuple[str, str, str | None]  # two nodes, and the weight as it is written

_DELIMITERS = "\t;|, "
# While a line is cut into cells, private-use characters stand for the delimiters in brackets.
_HIDDEN = "\ue000\ue001\ue002\ue003\ue004"
_HIDE = str.maketrans(_DELIMITERS, _HIDDEN)
_SHOW = str.maketrans(_HIDDEN, _DELIMITERS)
_ATTRIBUTES = re.compile(r"""(?<=[^\w(\[{"])\{(?:(?:['"]|\d+:).*)?\}[ \t]*$""")
_WEIGHT = re.compile(r"""(?i)['"]weight['"]: *([\w.]+\()?(.*?)\)?(, *['"]|, *\d+:|\})""")
_ADJACENCY_LIST = re.compile(r"#.*\n# GMT .*\n#.*\n")
_USE_TABS = 'Write it with a separator that no name holds, such as delimiter="\\t".'


def _brackets(depth: int) -> re.Pattern[str]:
    """Brackets nested this deep. They need not be of one kind, as in the interval (0, 10]."""
    plain = r'[^()\[\]{}"\n]'
    pattern = rf"[(\[{{]{plain}*[)\]}}]"
    for _ in range(depth - 1):
        pattern = rf"[(\[{{](?:{plain}|{pattern})*[)\]}}]"
    return re.compile(pattern)


_BRACKETS = _brackets(depth=8)


def read_cells(source: Source, *, default_weight: str) -> Grid:
    """The file's grid, in which a tuple is one cell and a dictionary gives an edge's weight."""
    lines = source.text.split("\n") if "{" in source.text else []
    if any(_ATTRIBUTES.search(line) for line in lines if not _is_comment(line)):
        return _edge_list(source, lines, default_weight)
    written, source.text = source.text, _hidden(source.text)
    grid = read_grid(source)
    if source.text != written:
        grid.top = list(map(_shown, grid.top))
        grid.body = grid.body.map(_shown).astype(object)
        grid.skipped = {line: list(map(_shown, cells)) for line, cells in grid.skipped.items()}
    return grid


def is_adjacency_list(source: Source) -> bool:
    """Whether it begins with the comments that `write_adjlist` and its multiline form write."""
    return bool(_ADJACENCY_LIST.match(source.text))


def read_adjacency_list(source: Source) -> tuple[list[str], list[Edge]]:
    """The nodes and the edges. Every node has its line, which shows whether names were cut."""
    lines = [line for line in source.text.split("\n")[3:] if line.strip()]
    neighbours = [_without_attributes(line)[0] for line in lines if _ATTRIBUTES.search(line)]
    read = _multiline if neighbours else _single_line
    likely = filter(None, [_last_marks(neighbours), *_DELIMITERS])
    for delimiter in [source.separator] if source.separator else likely:
        nodes, edges = read(lines, delimiter)
        if edges and len(set(nodes)) == len(nodes) and {end for _, end, _ in edges} <= set(nodes):
            source.notes.append("Read it as an adjacency list.")
            return nodes, edges
    raise source.error(
        "it begins as an adjacency list of NetworkX does, but its nodes do not each begin one "
        f"line, as happens when names hold the separator. {_USE_TABS} Name an unusual one with "
        "--separator. If it is an edge list, remove its first three lines."
    )


def _single_line(lines: list[str], delimiter: str) -> tuple[list[str], list[Edge]]:
    """Each line has a node and its neighbours."""
    rows = [_cut(line, delimiter) for line in lines]
    return [row[0] for row in rows], [(row[0], end, None) for row in rows for end in row[1:]]


def _multiline(lines: list[str], delimiter: str) -> tuple[list[str], list[Edge]]:
    """A node and its degree, then a line for each neighbour. Nothing, if the lines are not so."""
    nodes, edges = [], []
    remaining = iter(lines)
    for line in remaining:
        node, _, degree = (part.strip() for part in line.rpartition(delimiter))
        neighbours = list(islice(remaining, int(degree))) if degree.isdecimal() else []
        if not node or str(len(neighbours)) != degree:
            return [], []
        nodes.append(node)
        for text, weight in map(_without_attributes, neighbours):
            edges.append((node, text.strip().removesuffix(delimiter).strip(), weight))
    return nodes, edges


def _edge_list(source: Source, lines: list[str], default_weight: str) -> Grid:
    """Lines of two nodes and a dictionary. What stands before that is the delimiter."""
    comments = [n for n, line in enumerate(lines, 1) if _is_comment(line)]
    source.note_lines("Skipped the comments on {}.", comments)
    rows = {n: line for n, line in enumerate(lines, 1) if line.strip() and not _is_comment(line)}
    parts = {n: _without_attributes(line) for n, line in rows.items()}
    edges = [n for n, (text, _) in parts.items() if text != rows[n]]
    delimiter = source.separator or _delimiter([parts[n][0] for n in edges])
    has_weights = any(weight is not None for _, weight in parts.values())
    names = {n: _cut(parts[n][0].strip().removesuffix(delimiter), delimiter) for n in parts}
    nodes = {node for n in edges for node in names[n]}
    cells = {}
    for n, ends in names.items():
        weight = parts[n][1]
        if n < edges[0] and nodes.isdisjoint(ends[:1] + ends[-1:]):
            source.notes.append(f"Skipped line {n} above the data.")
        elif len(ends) != 2:
            raise source.error(
                f"line {n} has {ends[:6]} where two nodes should be, so a name may hold the "
                f"separator {delimiter!r}. {_USE_TABS}"
            )
        else:
            cells[n] = [*ends, default_weight if weight is None else weight][: 2 + has_weights]
    body = pd.DataFrame(list(cells.values()), list(cells), dtype=object)
    return Grid(source, ["from", "to", "weight"][: 2 + has_weights], 0, True, body, {}, {})


def _delimiter(texts: list[str]) -> str:
    """The punctuation that all the texts end in, or else a tab or a space."""
    marks = _last_marks(texts)
    if marks and all(marks in text.rstrip().removesuffix(marks) for text in texts):
        return marks
    return "\t" if all("\t" in text.strip() for text in texts) else " "


def _last_marks(texts: list[str]) -> str:
    common = commonprefix([text.rstrip()[::-1] for text in texts])[::-1]  # noqa: RUF071
    return re.sub(r"""^.*[\w\s)\]}'".]""", "", common)


def _without_attributes(line: str) -> tuple[str, str | None]:
    """The line up to its dictionary, and a weight such as np.float64(0.5) or Fraction(1, 2)."""
    attributes = _ATTRIBUTES.search(line)
    if attributes is None:
        return line, None
    inner = attributes[0][1:]
    outermost = _BRACKETS.sub(lambda found: "0" if ":" in found[0] else found[0], inner)
    weight = _WEIGHT.search(outermost)
    return line[: attributes.start()], weight and weight[2].strip("'\"").replace(", ", "/")


def _cut(text: str, delimiter: str) -> list[str]:
    """The names in a line. Brackets and double quotes keep a name together."""
    text = re.sub(r'"([^"]*)"', lambda quoted: quoted[1].translate(_HIDE), _hidden(text))
    return [_shown(cell).strip() for cell in text.split(None if delimiter == " " else delimiter)]


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "%", "//"))


def _hidden(text: str) -> str:
    return _BRACKETS.sub(lambda found: found[0].translate(_HIDE), text)


def _shown(cell: str) -> str:
    return cell.translate(_SHOW)
