"""Tables as LaTeX, in which any text stays text."""

import re
from collections.abc import Sequence

from pylatexenc import latexencode

from mcjax.display.formatting import Table, one_line

# What the library's table would let through, or change into another sign.
_SIGNS = {
    "|": r"\textbar",
    '"': r"\textquotedbl",
    "'": r"\textquotesingle",
    "`": r"\textasciigrave",
    "[": "[",  # in braces, since at the start of a row these two would belong to the \\ before it
    "*": "*",
}
# Its codes for these do not compile with the packages that `Report.to_latex` names.
_LACKING = re.compile("[ŉƕƞəɛɸʔʞΐϒЀ-ԯℋℐℒℛℬℰℱℳ⅓-⅞↜↝⇅⇵∟∯∰∱∻∾≆≋≌≙≛≸≹⊧⊨⊫⊶⊷⊹⊾⋘⋙⋨⋰⌆⌕♩♭♮♯⨏⨖𝒜-𝓏]")
_CODES = {
    point: code
    for point, code in latexencode.get_builtin_uni2latex_dict().items()
    if not _LACKING.match(chr(point))
} | {ord(sign): code for sign, code in _SIGNS.items()}
_LONGEST_UNWRAPPED = 30  # a longer name would push the numbers off the page
_LIGATURE = re.compile(r"([-,])(?=\1)")
_NUMBER = re.compile(r"(-?)(inf|\d+(?:\.\d+)?)(?:e([-+]\d+))?")
_ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, _CODES)],
    replacement_latex_protection="braces-all",
    unknown_char_policy="unihex",
    unknown_char_warning=False,
)


def tabular(table: Table, footnotes: Sequence[str]) -> str:
    """A tabular with booktabs' rules, and below them a paragraph for each footnote."""
    alignments = "".join(_alignment(table, place) for place in range(len(table.columns)))
    lines = [
        r"{\footnotesize\setlength{\tabcolsep}{4pt}%",  # seven columns then fit a page
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        _row([escape(column.heading) for column in table.columns]),
        r"\midrule",
        *(_row(_cells(table, row)) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        *(rf"\par\smallskip\noindent\parbox{{\linewidth}}{{{escape(text)}}}" for text in footnotes),
        "}",
    ]
    return "\n".join(lines) + "\n"


def escape(text: str) -> str:
    """LaTeX that prints the text. A character that LaTeX lacks is given by its code point."""
    encoded = _ENCODER.unicode_to_latex(one_line(text))
    return _LIGATURE.sub(r"\1{}", encoded)


def _alignment(table: Table, place: int) -> str:
    kind = table.columns[place].kind
    if kind == "number":
        return "r"
    is_long = any(len(row[place]) > _LONGEST_UNWRAPPED for row in table.rows)
    return r"p{0.3\linewidth}" if kind == "name" and is_long else "l"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cells(table: Table, row: Sequence[str]) -> list[str]:
    return [
        _numbers(cell) if column.kind in ("number", "interval") else escape(cell)
        for column, cell in zip(table.columns, row)
    ]


def _numbers(cell: str) -> str:
    return _NUMBER.sub(_mathematics, cell).replace("<= $", r"$\le ")


def _mathematics(number: re.Match[str]) -> str:
    sign, digits, exponent = number.groups()
    if digits == "inf":
        return rf"${sign}\infty$"
    power = rf" \times 10^{{{int(exponent)}}}" if exponent else ""
    return f"${sign}{digits}{power}$"
