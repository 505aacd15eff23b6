"""What `Model.query` and `Model.mean` return."""

from typing import Any

from keyless.query.result import Result


class Answer(Result):
    """The result of `Model.query` or `Model.mean`.

    Attributes:
        basis: "observed" if one table holds all its columns, "linked" if it joins tables through
            shared columns, and "unlinked" if nothing was found to join them.
        rests_on: The same in a sentence.
        notes: Anything else that a reader should know, such as extrapolation.
    """

    def plot(self, path: Any = None) -> Any:
        """Draw the estimates with their nested ranges; return the figure, and save it if asked."""
        from keyless.report.plots import plot_answer

        return plot_answer(self, path)
