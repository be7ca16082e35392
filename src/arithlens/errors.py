"""The exceptions that users are meant to see."""


class ArithlensError(ValueError):
    """A problem the user can fix. The message names the cause and the cure."""


class UnfinishedError(ArithlensError):
    """The run stopped part of the way, and the same command would go on from there."""
