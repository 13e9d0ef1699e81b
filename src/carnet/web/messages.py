"""What the pages say when something was done, or was refused."""

import re

# A link can only pick one of these, so it cannot make a page show a text of its own.
OUTCOMES = {
    **{
        word: f"{word.capitalize()}."
        for word in (
            *("approved", "confirmed", "edited", "moved", "restored", "closed", "revoked"),
            *("saved", "removed", "synced", "created", "unpinned", "tagged", "undone"),
        )
    },
    "forgotten": "Forgotten. Agents no longer get it, and it can be restored.",
    "chosen": "Kept that one. Agents no longer get the others.",
    "replaced": "Replaced. The older text is kept as history.",
    "overridden": "Overridden here. The older one still holds elsewhere.",
    "left": "Taken back, except for any memory that has changed since. Those are left as they are.",
    "merged": "Merged into one.",
    "both": "Both stay, and this is not asked again.",
    "kept": "Kept as it is.",
    "settled": "Settled, each as it said.",
    "partly": "Some had been settled or changed since, and were left. The others are done.",
    "rejected": "Rejected. The memory is as it was before the curator proposed that.",
    "unchanged": "Nothing was different, so nothing was changed.",
    "pending": "It waits for review. Agents do not get it yet.",
    "duplicate": "That was remembered already. This is it.",
    "amended": "That was remembered already, so this memory was confirmed, and given any pin, "
    "title, labels or card that you chose.",
    "superseded": "Corrected. The old text is kept as history.",
    "pinned": "Pinned: it comes first at the start of sessions.",
    "erased": "Erased for good.",
    "unwatched": "Confirmed, but the files that it watches are not at hand. Where they have "
    "changed, agents still see it as stale until someone runs `carnet confirm` there.",
}

# Errors are worded for a terminal. These are the commands that have a page, or a button.
_ON_A_PAGE = {
    r"`carnet review`": "the Review page",
    r"(?<=\. )`carnet audit`": "The audit log",
    r"`carnet audit`": "the audit log",
    r"`carnet policy`": "the policy, under Settings",
    r"`carnet handoffs`": "the Handoffs page",
    r"`carnet history \w+`": "Its page",
    r"`carnet undo`": "Undo, in the audit log,",
    r"with recall or list|with `carnet list [^.]*": "in Explore",
    r"with --command or --contains": "with a command or a string",
    r"run `carnet move \w+ --vault (\S+)` and then `[^`]*`": r"move it to \1, and answer again",
}


def for_a_page(error: str) -> str:
    for command, words in _ON_A_PAGE.items():
        error = re.sub(command, words, error)
    return error
