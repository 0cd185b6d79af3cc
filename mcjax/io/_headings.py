"""What the headings of a list say: which columns are the ends of a move, and which its value."""

import re
from itertools import combinations

_SUFFIX = r"[ _]?(node|state)?[ _]?(id)?[ _]?[12ab]?"
_END = re.compile(
    r"(?i)(from|to|source|target|src|dst|dest|destination|start|end|head|tail|next|node|vertex"
    rf"|[uvij]){_SUFFIX}"
)
_RANKS = {  # the words for an end, by when a move is there
    2: r"to|target|dst|dest|destination|end|next|tomorrow|after|new|t \+|final|post|later|nach",
    -2: "from|source|src|origin|start|yesterday|previous|prev|before|old|t -|initial|pre|earlier"
    "|von|first|prior|lag|lagged",
    -1: "last|^[iu]$",
    0: "^(current|today|state|head|tail|node|vertex|[uvij])",
}
# These order two ends, but also head other columns, as in first_seen and post_id.
_VAGUE = re.compile(r"\b(final|post|later|initial|pre|earlier|first|last|prior|lag|lagged)\b")
_AMOUNT = re.compile(r"\b(weights?|prob\w*)\b|^(value|count|freq|frequency)$")
_OCCASION = re.compile(r"\b(date|year|time|timestamp)\b|^(edge |row )?(id|index|no|nr)$")
_ACTION = re.compile(r"(action|act|control|decision)s?( (id|name|index|taken))?")
_VALUES = {  # the headings of a value, from the surest
    "weight": (r"\bweig", r"^(w|n|value|count|freq|frequency)$"),
    "probability": (r"\bprob", "^p$", r"\b(weight|count|freq)|^(n|value)$"),
}


def is_end(heading: str) -> bool:
    return bool(_END.fullmatch(heading))


def is_amount(heading: str) -> bool:
    return bool(_AMOUNT.search(_words(heading)))


def is_occasion(heading: str) -> bool:
    """Whether a column says when a move happened, or numbers the moves."""
    return bool(_OCCASION.search(_words(heading)))


def actions(names: list[str]) -> list[int]:
    """The columns of an MDP's actions. Beside "next action" alone, an action is a chain's state."""
    words = list(map(_words, names))
    if words[:2] == ["s", "a"] and any(re.fullmatch(r"s[ 'p_].*|s|next.*", w) for w in words[2:3]):
        return [1]
    named = [i for i, word in enumerate(words) if _ACTION.fullmatch(word)]
    return [i for i in named if "state" in words or sum(words[i] in word for word in words) == 1]


def heads_an_mdp(names: list[str]) -> bool:
    return bool(actions(names)) and not {"s", "state"}.isdisjoint(map(_words, names))


def rewards(names: list[str]) -> list[int]:
    return [i for i, name in enumerate(names) if _words(name) in ("reward", "rewards")]


def may_name_an_end(heading: str) -> bool:
    is_other = is_amount(heading) or is_occasion(heading) or _VAGUE.search(_words(heading))
    return _rank(heading) is not None and not is_other


def named_ends(names: list[str]) -> tuple[int, int] | None:
    """The two columns that are headed as ends, if there are such."""
    ranks = list(map(_rank, names))
    whole = [i for i, name in enumerate(names) if is_end(name)]
    named = [i for i, name in enumerate(names) if may_name_an_end(name)]
    stems = [i for i, n in enumerate(names) if n[1:] and any(n in names[j] for j in named)]
    pairs = (pair for group in (whole, named, stems) for pair in combinations(group, 2))
    return next(((i, j) for i, j in pairs if not ranks[i] or ranks[i] != ranks[j]), None)


def in_time(names: list[str], ends: tuple[int, int]) -> list[int]:
    """From, then to. Headings that differ only in a number, as state_2 and state_1, go by that."""
    first, second = (re.split(r"(\d+)", names[i], maxsplit=1) for i in ends)
    if len(first) > 1 and first[::2] == second[::2] and not _rank(names[ends[0]]):
        return list(ends if int(first[1]) <= int(second[1]) else ends[::-1])
    return sorted(ends, key=lambda i: _rank(names[i]) or 0)


def named_values(names: dict[int, str], what: str) -> list[int]:
    found = ([i for i in names if re.search(h, _words(names[i]))] for h in _VALUES[what])
    return next(filter(None, found), [])


def _words(heading: str) -> str:
    """NextState and next_state are both "next state"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z+]|-\d)|[\d_. ]+", " ", heading).lower().strip()


def _rank(heading: str) -> int | None:
    words = _words(heading)
    return next((r for r in _RANKS if re.search(rf"\b({_RANKS[r]}){_SUFFIX}(?!\w)", words)), None)
