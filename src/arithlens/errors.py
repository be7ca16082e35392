"""The one exception that users are meant to see."""


class ArithlensError(ValueError):
    """A problem the user can fix. The message names the cause and the cure."""
