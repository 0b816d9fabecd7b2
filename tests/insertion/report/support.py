"""Helpers that read the pictures of a report."""

import base64
import io
import re

import numpy as np
from PIL import Image


def embedded_pictures(page):
    """Return every picture in a page's HTML."""
    encoded = re.findall(r'src="data:image/\w+;base64,([^"]+)"', page)
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in encoded]


def bottle_mask(picture):
    """Return which pixels of a picture have the bottle's orange."""
    red, green, blue = np.array(picture.convert("RGB"), int).transpose(2, 0, 1)
    return (red > 1.25 * green) & (green > 2 * blue) & (red > 90)
