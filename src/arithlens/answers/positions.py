"""Answers as fixed-width digits, so that each position can be scored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    width: int
    signed: bool

    @classmethod
    def covering(cls, least: int, greatest: int) -> "Layout":
        return cls(len(str(max(-least, greatest))), least < 0)

    @property
    def positions(self) -> list[str]:
        """C1 is the most significant digit."""
        return ["sign"] * self.signed + [f"C{place + 1}" for place in range(self.width)]

    def symbols(self, value: int) -> str:
        return ("-" if value < 0 else "+") * self.signed + str(abs(value)).zfill(self.width)

    def hits(self, expected: int, parsed: int | None) -> list[bool]:
        """Right or wrong by position. An answer that does not fit is wrong everywhere."""
        if parsed is None or abs(parsed) >= 10**self.width or (parsed < 0 and not self.signed):
            return [False] * len(self.positions)
        return [x == y for x, y in zip(self.symbols(expected), self.symbols(parsed), strict=True)]


def digit_name(power: int) -> str:
    """That of the digit which counts 10 to the `power`."""
    names = ("units", "tens", "hundreds", "thousands")
    return names[power] if power < len(names) else f"10^{power}"
