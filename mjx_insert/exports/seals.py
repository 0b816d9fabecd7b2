"""A checksum inside each exported file, which tells an untouched export from anyone's work."""

import hashlib
import re

_LABEL = "mjx-insert export sha256:"
BLANK_SEAL = _LABEL + "0" * 64


def seal(content: bytes) -> bytes:
    """Fills in the first blank seal. The length stays the same, so a protobuf stays valid."""
    filled = _LABEL + hashlib.sha256(content).hexdigest()
    return content.replace(BLANK_SEAL.encode(), filled.encode(), 1)


def is_sealed(content: bytes) -> bool:
    """Whether `seal` made these very bytes."""
    pattern = f"{_LABEL}[0-9a-f]{{64}}".encode()
    blank, found = re.subn(pattern, BLANK_SEAL.encode(), content, count=1)
    return bool(found) and seal(blank) == content
