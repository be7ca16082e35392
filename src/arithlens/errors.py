"""The exceptions that users are meant to see."""


class ArithlensError(ValueError):
    """A problem the user can fix. The message names the cause and the cure."""


class UnfinishedError(ArithlensError):
    """The run stopped part of the way, and the same command would go on from there."""


def require_unicode(text: str, what: str) -> None:
    """Python keeps bytes that a terminal sent in another encoding as halves of characters."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        near = ascii(text[max(0, error.start - 20) : error.end])
        raise ArithlensError(f"{what} is not UTF-8 text, near {near}. Give it as UTF-8.") from None
