"""Files as a bad copy, a bad disk or an editor leaves them."""


def damaged(data, random):
    """Other bytes than `data`: with a bit flipped, or a stretch lost, repeated or added."""
    at = random.randrange(len(data))
    end = min(len(data), at + random.choice([1, 2, 8, 64, len(data)]))
    flipped = bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 : end]
    stretch = random.choice([flipped, b"", data[at:end] * 2, random.randbytes(2) + data[at:end]])
    return data[:at] + stretch + data[end:]
