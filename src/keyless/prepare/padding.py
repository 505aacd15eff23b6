"""Giving back the leading zeros that one table's codes have lost."""

from dataclasses import replace

from keyless.prepare.matching import Holders


def restore_zeros(holders: Holders) -> None:
    """Read 1234 as `01234` where another table writes such codes, all of one length."""
    if len(holders) < 2:
        return
    holdings = [intake.holdings[name] for intake, name in holders]
    padded = [h for h in holdings if any(w[0] == "0" and w.isdecimal() for w in h.words)]
    lengths = {len(label) for h in padded for label in h.labels if label.isdecimal()}
    if len(lengths) != 1:
        return
    digits = lengths.pop()
    for (intake, name), holding in zip(holders, holdings, strict=True):
        if any(label.isdecimal() and len(label) < digits for label in holding.labels):
            readings = intake.selection.readings
            readings[name] = replace(readings[name], digits=digits)
            intake.holdings[name] = intake.hold(intake.profile, name)
            intake.notes.append(f"codes of {name!r} are padded with zeros to {digits} digits")
