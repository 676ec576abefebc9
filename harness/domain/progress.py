"""How jobs tell a person what is happening."""


class Progress:
    """Silent by default; the command line draws it."""

    def say(self, text: str) -> None:
        """A line that stays: a decision or an outcome."""

    def doing(self, text: str) -> None:
        """The step under way, replaced by the next."""

    def detail(self, text: str) -> None:
        """A fast-changing remark on that step, such as bytes received."""
