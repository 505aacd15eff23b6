"""Matching whole groups: a household takes a donor household, whose members its own share out."""

from dataclasses import dataclass

import numpy as np

from keyless._util.threads import cached
from keyless.core.groups import Members
from keyless.core.rows import Floats, Indices, no_evidence
from keyless.infer.rng import streams
from keyless.rows.match.sides import Edits, Pairs, Side

# How far apart two groups are for each unit of the logarithm of their sizes.
_SIZE_WEIGHT = 1.5
_SPREAD_AXES = 3
# The squared distance that a member saves by sharing another's donor, before it does so.
_REUSE = 1.0
_FAULT = 1e9


@dataclass(frozen=True, eq=False)
class Households:
    """One side's rows, in their groups."""

    side: Side
    members: Members

    @cached
    def order(self) -> Indices:
        """The rows by group, the least ordinary first, since they have least choice."""
        centred = self.side.positions - self.members.means(self.side.positions)[self.members.groups]
        keys = self.side.streams, -(centred**2).sum(axis=1).round(9), self.members.groups
        return np.lexsort(keys)

    def summaries(self, with_make_up: bool) -> Floats:
        """Return each group's mean position, and perhaps its members' spread and their number."""
        members, positions = self.members, self.side.positions
        means = members.means(positions)
        if not with_make_up:
            return means.round(9)
        spreads = members.means((positions - means[members.groups])[:, :_SPREAD_AXES] ** 2) ** 0.5
        return np.column_stack([means, spreads, _SIZE_WEIGHT * np.log(members.sizes)]).round(9)


@dataclass(frozen=True, eq=False)
class GroupMatch:
    """Both sides as groups. Donors that are a row for each group have no members to compare."""

    recipients: Households
    donors: Households
    edits: Edits
    seed: int

    @cached
    def has_members(self) -> bool:
        return len(self.donors.members) < len(self.donors.side)

    @cached
    def _entries(self) -> Indices:
        """(2, entries): a donor group is listed under each class that a member is in."""
        return np.unique([self.donors.members.groups, self.donors.side.classes], axis=1)

    @property
    def givers(self) -> Indices:
        return np.asarray(self._entries[0])

    def sides(self) -> tuple[Side, Side]:
        """Return the recipient groups, each under its rarest class, and the donors' entries."""
        own, theirs, classes = self.recipients, self.donors, self._entries[1]
        rarity = np.bincount(classes)[own.side.classes] * (classes.max() + 1) + own.side.classes
        return (
            Side(
                no_evidence(len(own.members)),
                own.summaries(self.has_members),
                own.side.classes[own.members.first(rarity)],
                streams(self.seed, own.members.keys),
            ),
            Side(
                no_evidence(len(classes)),
                theirs.summaries(self.has_members)[self.givers],
                classes,
                streams(self.seed + 1, theirs.members.keys)[self.givers],
            ),
        )

    def judge(self, groups: Indices, entries: Indices) -> tuple[Indices, Floats]:
        """Return the worst fault and the mean squared distance of the members of some pairs."""
        groups, entries = np.broadcast_arrays(groups, entries)
        pair, _, _, faults, squares = self._assigned(groups.ravel(), entries.ravel())
        worst = np.zeros(groups.size, np.int64)
        np.maximum.at(worst, pair, faults)
        totals = np.bincount(pair, squares, groups.size).reshape(groups.shape)
        return worst.reshape(groups.shape), totals / self.recipients.members.sizes[groups]

    def of_members(self, pairs: Pairs, weights: Floats) -> Pairs:
        """Turn pairs of groups into pairs of rows, whose weights are split as their groups' are."""
        pair, i, j, _, _ = self._assigned(pairs.recipients, pairs.donors)
        totals = np.bincount(pairs.recipients, pairs.weights)[pairs.recipients]
        shares = np.divide(pairs.weights, totals, out=np.ones(len(totals)), where=totals > 0)
        return Pairs.joined([Pairs(i, j, shares[pair] * weights[i])])

    def _assigned(self, groups: Indices, entries: Indices) -> list[np.ndarray]:
        """Let members choose in turn. Return each one's pair, row, donor, fault and distance."""
        own, theirs, givers = self.recipients, self.donors, self.givers[entries]
        mine, others, found = own.side, theirs.side, [(groups[:0],) * 5]
        counts, sizes = own.members.sizes[groups], theirs.members.sizes[givers]
        # Donor groups of about one size are padded to the same.
        kinds = np.ceil(2 * np.log2(sizes)).astype(int)
        for kind in np.unique(kinds):
            pairs: Indices = np.flatnonzero(kinds == kind)
            seats, held = np.arange(int(sizes[pairs].max())), sizes[pairs, None]
            slots = theirs.order[theirs.members.starts[givers[pairs], None] + seats % held]
            prices: Floats = np.where(seats < held, 0, np.inf)
            for turn in range(counts[pairs].max()):
                is_waiting = counts[pairs] > turn
                pairs, slots, prices = pairs[is_waiting], slots[is_waiting], prices[is_waiting]
                rows = own.order[own.members.starts[groups[pairs]] + turn]
                steps = mine.positions[rows, None] - others.positions[slots]
                squares = np.einsum("ijk,ijk->ij", steps, steps)
                faults = self.edits.faults(mine.rows, rows[:, None], others.rows, slots)
                faults[mine.classes[rows, None] != others.classes[slots]] = 2
                best = np.arange(len(rows)), (squares + prices + _FAULT * faults).argmin(axis=1)
                paid = (squares + prices)[best] if self.has_members else squares[best]
                found.append((pairs, rows, slots[best], faults[best], paid))
                prices[best] += _REUSE
        return list(map(np.concatenate, zip(*found, strict=True)))
