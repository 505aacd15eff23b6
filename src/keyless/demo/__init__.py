"""Extracts of three separate US federal surveys, for trying keyless. See SOURCES.md."""

from pathlib import Path

FOLDER = Path(__file__).parent

SURVEYS = {
    "earnings": "Current Population Survey, March 2005",
    "health": "Medical Expenditure Panel Survey, 1996",
    "smoking": "National Health Interview Survey, 1991 and 1993",
}


def demo_tables() -> dict[str, Path]:
    """Return the path of each demo survey, by its name.

    All have `age`, `sex` and `education`, and no person is known to be in two of them.

    - `earnings`: `region`, `wage` (dollars an hour).
    - `health`: `region`, `insured`, `healthy`, `married`, `self_employed`, `family_size`.
    - `smoking`: `smoker`, `smoking_ban`.

    Example:
        model = kl.fit(kl.demo_tables(), population="earnings")
    """
    return {name: FOLDER / f"{name}.csv.gz" for name in SURVEYS}
