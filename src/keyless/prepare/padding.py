"""Giving back the leading zeros that one table's codes have lost."""

from keyless.prepare.shared import Holders


def restore_zeros(holders: Holders) -> None:
    """Read 1234 as `01234` where another table writes such codes, all of one length."""
    summaries = [opened.summaries[name] for opened, name in holders]
    padded = [h for h in summaries if any(w[0] == "0" and w.isdecimal() for w in h.words)]
    lengths = {len(label) for h in padded for label in h.labels if label.isdecimal()}
    if len(lengths) != 1:
        return
    digits = lengths.pop()
    for (opened, name), summary in zip(holders, summaries, strict=True):
        if any(label.isdecimal() and len(label) < digits for label in summary.labels):
            opened.reread(name, digits=digits)
            opened.note(
                f"codes of {name!r} are padded with zeros to {digits} digits", "padded", name
            )
