"""The camera's protocol and its client."""

import socket

import numpy as np
import pytest

from mjx_insert import StopError
from mjx_insert.ur.tracking.camera import parse_picture


def test_a_camera_that_hangs_up_or_never_ends_its_line_is_a_stop(bench):
    line = bench(0.1)
    line.replies.append((0.0, b"1" * 9000))
    with pytest.raises(StopError, match="no line end"):
        line.run(0.1)
    line = bench(0.1)
    line.link.shutdown(socket.SHUT_WR)
    with pytest.raises(StopError, match="link to the camera"):
        line.run(0.1)


@pytest.mark.parametrize(
    "line",
    [
        b"7,1,-590.5,20,140,90",
        b" 007, 1.000, -5.905e2, +20.0, 140.0, 90.0,",
        b"7,1,-590.5,20,140,90\t",
        b"7,1,-590.5,20,140,90,0,0,0,0",
        b"7,2,0,0,0,0,-590.5,20,140,90",
    ],
)
def test_a_line_is_read_as_cameras_write_it(line):
    assert parse_picture(line).trigger == 7
    assert parse_picture(line).seats == pytest.approx(np.array([[-0.5905, 0.02, 0.14, np.pi / 2]]))


@pytest.mark.parametrize(
    "line",
    [
        b"7",
        b"7,1,1,2,3",
        b"7,1,1,5,2,5,3,0,4,5",
        b"7,1,nan,2,3,4",
        b"7;0",
        b"ERROR \xff",
        b"inf,0",
        b"7,-1",
    ],
)
def test_a_line_that_is_no_picture_is_a_stop(line):
    with pytest.raises(StopError, match="ID,COUNT") as caught:
        parse_picture(line)
    assert caught.value.cause == "camera"
