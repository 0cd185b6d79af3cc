"""Tables and remarks as HTML, for a notebook or a page. Every text is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape

from mcjax.display.formatting import Remark, Table

# Colours are inherited or translucent, so that they suit a light theme and a dark one.
STYLE = """
.mcjax table { border-collapse: collapse; table-layout: auto; margin: .5em 0;
  font-size: inherit; color: inherit }
.mcjax .wide { overflow-x: auto }
.mcjax table th, .mcjax table td { text-align: left; vertical-align: baseline; padding: .3em .6em;
  border-bottom: 1px solid #8884; white-space: nowrap; font-variant-numeric: tabular-nums }
.mcjax table .number { text-align: right }
.mcjax table .name { white-space: normal; overflow-wrap: break-word; min-width: 11em;
  max-width: 20em }
.mcjax table .prose { white-space: normal; min-width: 14em }
.mcjax td.prose { font-size: .9em }
.mcjax td.word { font-weight: 600 }
.mcjax .holds td.word { background: #009e7333 }
.mcjax .violated td.word { background: #d55e0055 }
.mcjax .not-refuted td.word { background: #56b4e933 }
.mcjax .inconclusive td.word { background: #e69f0033 }
.mcjax .not-applicable td { opacity: .7; font-weight: normal }
.mcjax p.note { background: #e69f0022; border-left: 4px solid #e69f00; padding: .3em .6em;
  margin: .4em 0 }
.mcjax .small { font-size: .9em; opacity: .8; margin: .4em 0 }
.mcjax summary { cursor: pointer }
.mcjax dl { display: grid; grid-template-columns: fit-content(16em) 1fr; gap: .3em 1em }
.mcjax dl dt, .mcjax dl dd { margin: 0; padding: 0; width: auto; float: none }
.mcjax dl dt { font-weight: 600 }
"""
_CLASSES = "mcjax tex2jax_ignore mathjax_ignore"  # or a notebook would typeset a user's dollars


def for_notebook(*parts: str) -> str:
    """Pieces of HTML as the output of one cell."""
    return f'<div class="{_CLASSES}"><style>{STYLE}</style>{"".join(parts)}</div>'


def table(content: Table, row_classes: Sequence[str] = (), links: Sequence[str] = ()) -> str:
    """The table, perhaps with a class for each row, or an address for each row's first cell."""
    if not content.rows:
        return ""
    kinds = [column.kind for column in content.columns]
    head = "".join(f'<th class="{kind}">{escape(text)}</th>' for text, kind in content.columns)
    body = []
    for place, row in enumerate(content.rows):
        texts = [escape(cell) for cell in row]
        if links:
            texts[0] = f'<a href="{escape(links[place])}">{texts[0]}</a>'
        cells = "".join(f'<td class="{kind}">{text}</td>' for kind, text in zip(kinds, texts))
        row_class = escape(row_classes[place]) if row_classes else ""
        body.append(f'<tr class="{row_class}">{cells}</tr>')
    return (
        f'<div class="wide"><table><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(body)}</tbody></table></div>"
    )


def headline(text: str) -> str:
    return f"<p><strong>{escape(text)}</strong></p>" if text else ""


def small(text: str) -> str:
    return f'<p class="small">{escape(text)}</p>' if text else ""


def notes(texts: Iterable[str]) -> str:
    return "".join(f'<p class="note">{escape(text)}</p>' for text in texts)


def details(remarks: Iterable[Remark]) -> str:
    """Remarks that a click unfolds."""
    items = "".join(f"<dt>{escape(label)}</dt><dd>{escape(text)}</dd>" for label, text in remarks)
    return f"<details><summary>Details</summary><dl>{items}</dl></details>" if items else ""
