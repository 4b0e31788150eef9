"""What to write so that a loop stays a loop, by what made it unroll. Backticks mark code."""

import re

_REMEDIES = {
    r"\(hashed\)|changes .*\bdict|different entries": (
        "Use a list or an array in place of the dict, as in `history.append(x)` or `table[i] = x`, "
        "and make the dict after the loop."
    ),
    r"\(formatted\)": "Keep the numbers, as in `steps.append(i)`, and make the text after the loop.",
    r"changes .*\b(list|deque)": (
        "Only append to the list or assign its items. In place of `pop()` or `insert`, keep an index into it."
    ),
    r"changes .*\bset": "Mark the members in an array of booleans, as in `seen[i] = True`.",
    r"keeps changing its type": (
        "Give it its dtype and number of axes before the loop, as in `total = np.zeros(3)`, and keep those."
    ),
    r"\(the type of ": "Start it with the type that it will have, as in `total = np.float64(0)`.",
    r"may have no value": "Assign it before the loop.",
    r"`try`|may be handled": "Test for the problem with `if`, or move the `try` out of what is jitted.",
    r"`with` block": "Put the `with` around the whole loop.",
    r"iterator": "Count with `for i in range(n)`, and index the items.",
    r"too many ways|nested too deeply": "Choose among the cases with `np.where` or `np.select`.",
    r"read-only array": "Copy the array before the loop, with `.copy()`.",
    r"index": "Make what it indexes an array before the loop, with `np.array`.",
}


def loop_remedy(problem: str) -> str:
    fitting = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, problem))
    return next(
        fitting, "Move that line out of the loop: append what it needs to a list, and use that afterwards."
    )
