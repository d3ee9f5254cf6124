"""The ways in which a secure sum refuses to go on."""


class ProtocolError(Exception):
    """A message is malformed, forged, out of order or meant for another sum."""


class TooFewError(ProtocolError):
    """Too few vehicles are left, so the sum stays closed."""


class OutOfRangeError(ValueError):
    """A value lies outside the range that its encoding was sized for."""
