"""How an answer is right or wrong."""

OUTCOMES = ("correct", "sign_omitted", "sign_spurious", "wrong_magnitude", "both_wrong", "unparsed")
SIGN_RIGHT = ("correct", "wrong_magnitude")
MAGNITUDE_RIGHT = ("correct", "sign_omitted", "sign_spurious")


def classify(expected: int, parsed: int | None) -> str:
    if parsed is None:
        return "unparsed"
    if parsed == expected:
        return "correct"
    if parsed == -expected:
        return "sign_omitted" if expected < 0 else "sign_spurious"
    return "wrong_magnitude" if (parsed < 0) == (expected < 0) else "both_wrong"
