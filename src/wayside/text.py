"""Text that others wrote, made safe to show."""


def printable(text: str, most: int = 1000) -> str:
    """One line of up to `most` of its characters, with escapes for those that steer a terminal."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:most])
    return shown + "…" * (len(text) > most)
