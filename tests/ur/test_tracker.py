"""The belt's tracker, against a camera that the test plays on loopback."""

import contextlib
import select
import socket
import types

import numpy as np
import pytest

from mjx_insert import StopError
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.ur import Installation, Reading, Seat
from mjx_insert.ur.driver.reversals import read_reversal, write_reversal
from mjx_insert.ur.tracking.belt import BeltMonitor
from mjx_insert.ur.tracking.camera import Camera, Picture, format_picture, parse_picture
from mjx_insert.ur.tracking.encoder import Encoder
from mjx_insert.ur.tracking.feed import Exposure
from mjx_insert.ur.tracking.picker import Picker
from mjx_insert.ur.tracking.tracker import BeltTracker
from mjx_insert.ur.zone import make_zone
from tests.support import variant

SPEED, TICK = 0.25, 0.002
MIDDLE = np.array([-0.59, -0.18, 0.14])


class Bench:
    """A belt at a steady speed. Each socket is given by how far upstream it begins, in metres."""

    def __init__(self, workcell, *upstream, latency=lambda trigger: 0.02, speed=SPEED, **wiring):
        with socket.create_server(("127.0.0.1", 0)) as server:
            self.camera = Camera(f"127.0.0.1:{server.getsockname()[1]}", "")
            self.link = server.accept()[0]
        self.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.wiring, self.speed = Installation(**wiring), speed
        self.workcell, self.drifts = workcell, []
        self.tracker = BeltTracker(workcell, self.wiring, self.camera, self.drifts.append)
        self.distort = lambda seats, trigger: seats
        self.upstream, self.latency, self.replies, self.time = list(upstream), latency, [], 0.0

    def truth(self, time):
        return MIDDLE + np.outer(self.speed * time - np.array(self.upstream), [0, 1, 0])

    def update(self, reading):
        for reply in [each for each in self.replies if each[0] <= self.time]:
            self.replies.remove(reply)
            self.link.sendall(reply[1])
            select.select([self.camera._socket], [], [], 5)
        seats = self.tracker.update(reading)
        while select.select([self.link], [], [], 0)[0]:
            trigger = int(self.link.recv(100).removeprefix(b"T,"))
            seen = self.truth(self.time + self.wiring.exposure_ms / 1000)
            line = format_picture(
                Picture(trigger, self.distort(np.c_[seen, np.ones(len(seen))], trigger))
            )
            self.replies.append((self.time + self.latency(trigger), line))
        return seats

    def readings(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.time += TICK
            count = round(1000 * self.wiring.counts_per_mm * self.speed * self.time) - 9000
            yield Reading(self.time, count % 2**self.wiring.encoder_bits)

    def run(self, seconds):
        return [self.update(each) for each in self.readings(seconds)][-1]

    def serve(self, seconds, **options):
        """Where each socket began that a picker takes, with an arm that needs no time."""
        self.picker, picked = Picker(self.workcell, self.wiring, self, **options), []
        for reading in self.readings(seconds):
            travel = self.speed * self.time
            self.picker.update(reading.time, reading.encoder, travel, 0.0)
            if self.time > 0.5:
                self.picker.open()
            if self.picker.pick():
                picked.append(round(MIDDLE[1] + travel - self.picker.seat.position[1], 3))
                self.picker.release()
        return picked

    def close(self):
        self.link.close()
        self.camera.close()


@pytest.fixture
def bench(factory):
    with contextlib.ExitStack() as stack:

        def make(*upstream, tables=None, **options):
            made = Bench(variant(factory, **tables or {}), *upstream, **options)
            return stack.enter_context(contextlib.closing(made))

        yield make


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encoder_bits": 12, "counts_per_mm": -80},
        {"exposure_ms": 15},
        {"latency": lambda trigger: 0.3},
        {"latency": lambda trigger: [0.01, 0.2, 9.0][trigger % 3]},
    ],
    ids=["plain", "wraparound", "exposure", "late", "lost and out of order"],
)
def test_several_sockets_are_carried_on_from_their_exposure(bench, options):
    line = bench(0.3, 0.42, 0.54, **options)
    first, last = line.run(0.9), line.run(0.4)
    assert list(first) == list(last) == [1, 2, 3]
    positions, velocities, yaws = map(np.array, zip(*last.values(), strict=True))
    assert positions == pytest.approx(line.truth(line.time), abs=2e-5)
    assert velocities == pytest.approx(np.tile([0, SPEED, 0], (3, 1)), abs=0.003)
    assert yaws == pytest.approx(1, abs=1e-4)


def test_a_socket_whose_pictures_come_too_late_is_skipped_once(bench):
    line = bench(0.1, 0.4, -0.3, latency=lambda trigger: 0.5)
    assert line.serve(2.0) == [0.4]
    assert line.picker.skipped == 1  # the third was past the zone before any picture


def test_sockets_in_the_zone_at_the_start_are_skipped(bench):
    line = bench(-0.04, 0.055, 0.16, speed=0.1)
    assert (line.serve(1.5), line.picker.skipped) == ([0.16], 2)


def test_no_socket_is_served_nearer_to_a_filled_one_than_was_proven(bench):
    places = 0.03, 0.13, 0.23, 0.33, 0.43, 0.53, 0.73
    assert bench(*places, tables={"conveyor": {"pitch_mm": [200, 300]}}).serve(3) == [
        0.23,
        0.43,
        0.73,
    ]
    assert bench(*places).serve(3) == list(places[1:])
    assert bench(0.2, 0.28, 0.36).serve(2) == [0.2, 0.36]


def test_a_socket_that_is_turned_too_far_is_not_served(bench):
    line = bench(*np.arange(0.2, 1.5, 0.1))
    line.distort = lambda seats, _: seats * [1, 1, 1, np.pi / 180]  # radians, read as degrees
    with pytest.raises(StopError, match="turned too far"):
        line.serve(6)
    assert line.picker.skipped == 10


@pytest.mark.parametrize("pictures", [1, 3])
def test_a_socket_needs_several_sightings(bench, caplog, pictures):
    line = bench(0.6, 0.17)
    line.distort = lambda seats, trigger: seats[: 1 + (12 <= trigger < 12 + pictures)]
    assert line.serve(3) == [0.6]
    assert "camera showed a socket that was not there" in caplog.text


@pytest.mark.parametrize("speed", [0.03, 0.25])
def test_a_mark_that_does_not_move_with_the_belt_is_never_served(bench, speed):
    line = bench(speed=speed)
    line.distort = lambda seats, trigger: np.array([[-0.59, -0.245, 0.14, 1]])
    offered = []
    with pytest.raises(StopError, match="camera"):
        offered.extend(name for each in line.readings(6) for name in line.update(each))
    assert not offered


def test_a_socket_that_is_missing_in_view_is_forgotten(bench, caplog):
    def sight(seats, _):
        return seats[seats[:, 1] < MIDDLE[1] - 0.12]

    line = bench(0.3)
    line.distort = sight
    assert line.serve(1.5) == []
    assert "--view-end-mm" in caplog.text
    line = bench(0.3, view_end_mm=-130)
    line.distort = sight
    assert line.serve(1.5) == [0.3]


@pytest.mark.parametrize(
    "error", [[0.02, 0, 0, 0], [0, 0.004, 0, 0], [0, 0, -0.003, 0], [0, 0, 0, 0.1]]
)
def test_a_picture_that_is_off_by_more_than_the_noise_is_ignored(bench, caplog, error):
    line = bench(0.3)
    line.distort = lambda seats, trigger: seats + np.multiply(error, trigger in (20, 21, 26))
    line.run(0.5)
    for reading in line.readings(0.5):
        (seat,) = line.update(reading._replace(following=1)).values()
        assert [*seat.position, seat.yaw] == pytest.approx([*line.truth(line.time)[0], 1], abs=1e-4)
    assert caplog.text.count("the camera showed a socket") == 1
    line.distort = lambda seats, _: seats + error
    with pytest.raises(StopError, match=r"the camera showed a socket.*again and again"):
        [line.update(each._replace(following=1)) for each in line.readings(0.15)]


@pytest.mark.parametrize("seed", range(3))
def test_the_noise_of_the_cell_raises_no_alarm_and_loses_no_socket(bench, caplog, seed):
    random = np.random.default_rng(seed)
    places = (0.2 + 0.1 * np.arange(8)).round(3).tolist()
    line = bench(*places, speed=random.uniform(0.1, 0.3))
    line.distort = lambda seats, _: seats + random.normal(size=seats.shape) * [*[2e-4] * 3, 0.0035]
    assert line.serve(1 / line.speed) == pytest.approx(places, abs=0.0011)
    assert (caplog.text, line.drifts) == ("", [])


def test_the_noise_of_a_thousand_starts_is_never_taken_for_a_drift(factory):
    workcell, random, drifts = variant(factory), np.random.default_rng(0), []
    origins = np.c_[MIDDLE - np.outer(0.1 * np.arange(4), [0, 1, 0]), np.ones(4)]
    for _ in range(1000):
        tracker = BeltTracker(workcell, Installation(), None, drifts.append)
        tracker._feed = types.SimpleNamespace(speed=0.0)
        for time in (np.arange(6) + random.random()) / 30:
            travel = 0.25 * time**2
            seats = np.add(origins, [0, travel, 0, 0]) + random.normal(0, 2e-4, (4, 4))
            tracker._take(Exposure(0, time, travel, seats))
    assert not drifts


def test_sockets_that_are_matched_twice_are_a_stop_that_names_the_camera(bench):
    line = bench(0.2)
    line.distort = lambda seats, _: np.r_[seats, np.add(seats, [0.005, 0, 0, 0])]
    with pytest.raises(StopError, match=r"camera showed one socket twice, 5\.0 mm apart"):
        line.run(0.3)


@pytest.mark.parametrize(
    ("factor", "words"),
    [(0.001, "send metres"), (1 / 25.4, "inches"), (10, "tenths"), (-1, "beside the belt")],
)
def test_a_camera_in_other_units_or_another_frame_is_named(bench, factor, words):
    line = bench(0.09, 0.2, speed=0.01)
    line.distort = lambda seats, _: seats * [factor, factor, factor, 1]
    with pytest.raises(StopError, match=words):
        line.run(11)


def test_a_socket_that_is_followed_is_kept_beyond_the_zone(bench):
    line = bench(0.0, 0.1)
    line.run(0.3)
    seats = [line.update(each._replace(following=1)) for each in line.readings(1.5)][-1]
    assert list(seats) == [1]


def test_a_standing_socket_is_served_once_and_only_if_it_came_after_the_start(bench):
    line = bench(0.0, speed=0.0, tables={"conveyor": None})
    line.distort = lambda seats, trigger: seats[: not 30 < trigger % 120 < 90]
    assert len(line.serve(9)) == 2
    assert line.picker.skipped == 1


@pytest.mark.parametrize("mishap", ["blank", "off", "nudged"])
def test_a_standing_socket_that_is_lost_for_a_moment_is_not_filled_twice(bench, mishap):
    def distort(seats, trigger):
        lost = 60 <= trigger < 80
        shift = {"off": 0.02 * lost, "nudged": 0.003 * (trigger >= 60)}.get(mishap, 0)
        return np.add(seats, [shift, 0, 0, 0])[: trigger > 25 and not (lost and mishap == "blank")]

    line = bench(0.0, speed=0.0, tables={"conveyor": None})
    line.distort = distort
    assert len(line.serve(6)) == 1


def test_a_slow_run_waits_before_it_serves_a_socket_that_was_pushed_in(bench):
    for seconds, served in ((3.5, 0), (4.5, 1)):
        line = bench(0.0, speed=0.0, view_end_mm=300)
        line.tracker = BeltTracker(line.workcell, line.wiring, line.camera, slow=True)
        line.distort = lambda seats, trigger: seats[: trigger > 25]
        assert len(line.serve(seconds, slow=True)) == served


def test_the_next_run_skips_what_a_reversed_belt_has_carried_back(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (line := bench(0.0, 0.2)).serve(0.7)
    write_reversal("arm", line.picker.reversal(travel=-0.1))
    assert (read_reversal("arm"), read_reversal("other")) == (pytest.approx(0.2384, abs=1e-3), 0)
    line = bench(0.1, 0.3, 0.5)
    assert line.serve(2.5, reversal=read_reversal("arm")) == [0.5]
    write_reversal("arm", line.picker.reversal(line.speed * line.time))
    assert read_reversal("arm") == 0


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_a_coarse_encoder_that_flickers_and_then_starts_is_no_drift(bench, seed, noise):
    tables = {"imperfections": {"target_noise_mm": noise}, "camera": None}
    line, random = bench(0.3, 0.4, counts_per_mm=5, tables=tables), np.random.default_rng(seed)

    def travel(time):
        return 0.25 * max(time - 1, 0) ** 2 - 0.25 * max(time - 1.3, 0) ** 2

    line.truth = lambda time: MIDDLE + np.outer(travel(time) - np.array(line.upstream), [0, 1, 0])
    phase = random.random()
    for reading in line.readings(2.5):
        count = np.floor(5000 * travel(line.time) + phase) + (line.time < 1) * random.integers(2)
        seats = line.update(reading._replace(encoder=int(count)))
    assert (list(seats), line.drifts) == ([1, 2], [])


def test_a_camera_that_hangs_up_or_never_ends_its_line_is_a_stop(bench):
    line = bench(0.1)
    line.replies.append((0.0, b"1" * 9000))
    with pytest.raises(StopError, match="no line end"):
        line.run(0.1)
    (line := bench(0.1)).link.shutdown(socket.SHUT_WR)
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


def test_the_speed_of_a_ramping_belt_has_no_lag():
    encoder = Encoder(Installation(counts_per_mm=1e6))
    for time in np.arange(50) * TICK:
        encoder.add(time, round(1e9 * (0.1 * time + 0.5 * time**2)))
    assert encoder.speed(0.01) == pytest.approx(0.1 + time, abs=1e-6)


@pytest.mark.parametrize("direction", [[0, 1, 0], [0, -1, 0], [1, 2, 0], [-1, 0.1, 0]])
def test_the_lane_is_the_zone_drawn_out_along_the_belt(factory, direction):
    zone = make_zone(variant(factory, conveyor={"direction": direction}))
    for point in MIDDLE + np.random.default_rng(0).uniform(-0.8, 0.8, (50, 3)) * [0.03, 0.06, 0]:
        assert zone.admits(point)
        assert not zone.admits(point - 0.15 * zone.direction)
        assert zone.beyond(point) < 0 < zone.beyond(point + 0.2 * zone.direction)
        assert zone.off_lane(point + 2 * zone.direction) == 0
        assert zone.off_lane(point + np.cross(zone.direction, [0, 0, 0.3])) > 0.15


def test_the_socket_farthest_downstream_is_served_first(factory):
    class Fixed:
        def update(self, reading):
            return {name: Seat([-0.59, y, 0.14], [0, 0.2, 0], 1) for name, y in places.items()}

    places, served = {"first": -0.13, "early": -0.33, "second": -0.23}, []
    picker = Picker(variant(factory), Installation(), Fixed())
    picker.update(0.0, 0, 0.5, 0.0)
    while picker.pick():
        served.append(picker.seat.position[1])
    assert served == [-0.13, -0.23]


@pytest.mark.parametrize("seed", range(3))
def test_no_belt_of_training_is_unsteady_and_a_ramp_of_a_drive_is_seen_early(factory, seed):
    workcell, times = variant(factory), np.arange(700) * TICK
    episodes, random = sample_episodes(workcell, 4, seed), np.random.default_rng(seed)
    for index in range(4):
        travel = episodes.pick(index).target_at(times[:, None])[:, 1] + random.normal(0, 8e-6, 700)
        belt, steady = BeltMonitor(workcell, Installation()), []
        for time, place in zip(times, travel - 0.25 * np.maximum(times - 1.2, 0) ** 2, strict=True):
            belt.add(time, round(1e5 * place))
            steady.append(belt.is_steady())
        assert all(steady[250:600])
        assert not all(steady[600:])
