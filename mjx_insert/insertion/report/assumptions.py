"""What a cell assumes about its arm and its line, as tables of text."""

from collections.abc import Iterable

import numpy as np

from mjx_insert.cell.episodes import GRIP_OFFSET
from mjx_insert.cell.lane import jaw_size
from mjx_insert.cell.randomization import PARAMETERS
from mjx_insert.cell.speed_profile import RIPPLE_HZ
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.quote.line import running_times
from mjx_insert.reporting.tables import Rows
from mjx_insert.robot.description import BUILT_IN_ARMATURE, BUILT_IN_ROBOTS

_SECOND_HAND = (
    "the cell file. Universal Robots publishes no rotor inertias, gear stiffnesses or friction, so "
    "they are second-hand unless they were measured on this arm"
)
_NOT_MODELLED = (
    "backlash, the sag of gears under gravity, flex of the links and the mount, heat, a bottle "
    "that slips in the gripper, and the robot's own safety stops"
)


def idealisations(workcell: Workcell) -> list[str]:
    """Return each way in which the simulated arm is better than any real one."""
    if workcell.actuator:  # a fitted model stands for the whole drive
        return []
    arm = workcell.arm
    armature = arm.model.dof_armature
    placeholders = workcell.robot.model in BUILT_IN_ROBOTS and (armature <= BUILT_IN_ARMATURE).all()
    dry_friction = workcell.imperfections.joint_friction or arm.friction.any()
    _, longest_latency = workcell.latency
    holds = {
        "rotors with little or no inertia": placeholders or not armature.any(),
        "rigid gears": len(workcell.gears.flexible) == 0,
        "no friction": not dry_friction and not arm.model.dof_damping.any(),
        "no delay": longest_latency == 0,
    }
    return [name for name in holds if holds[name]]


def arm_table(workcell: Workcell) -> Rows:
    """Return a table of the arm, and of how it is commanded."""
    robot = workcell.cell.robot
    tool = workcell.cell.tool
    built_in = robot.model in BUILT_IN_ROBOTS
    model = "from the cell's own MJCF"
    if built_in:
        model = f"Universal Robots UR{robot.model.removeprefix('ur')}"
    kinematics = "calibrated" if robot.calibration else "nominal"
    commands = "targets" if workcell.servo else "torques"
    delay = f"{_span(workcell.delay, 1000)} ms" if any(workcell.delay) else "none"
    start = f"at rest, within {robot.start_noise_deg:g}° of home"
    if workcell.tray:
        start = f"at rest, with the bottle gripped within {1000 * GRIP_OFFSET:g} mm of its slot"
    rows = [
        ["The arm", ""],
        ["Model", f"{model}, with {kinematics} kinematics"],
        ["Mount", robot.mount],
        ["Interface", f"joint {commands}, every {1000 * workcell.control_step:g} ms"],
        *_drive_rows(workcell),
        ["Delay of a command", delay],
        ["Gravity", "compensated by the arm, for the nominal masses"],
        ["Start", start],
        ["Tool", f"{tool.mass_kg:g} kg, and {tool.length_mm:g} mm from flange to bottle's base"],
    ]
    if built_in and not workcell.actuator:
        rows.append(["Source of the drives' data", _SECOND_HAND])
    rows.append(["Not modelled", _NOT_MODELLED])
    return rows


def joint_table(workcell: Workcell) -> Rows:
    """Return a table of limits and drive parameters, with a column for each joint."""
    arm = workcell.arm
    quantities = {} if workcell.tray else {"Home (°)": np.degrees(workcell.home)}
    quantities |= {
        "Speed limit (°/s)": np.degrees(arm.speed_limit),
        "Torque limit (N m)": arm.torque_limit,
        "Rotor inertia (kg m²)": arm.model.dof_armature,
        "Nominal dry friction (N m)": arm.friction,
        "Viscous friction (N m s/rad)": arm.model.dof_damping,
    }
    ranges = [_span(ends) for ends in np.degrees(arm.joint_range).round()]
    rows = [["Joint", *arm.joint_names], ["Range (°)", *ranges]]
    for label, values in quantities.items():
        rows.append([label] + [f"{value:.4g}" for value in values])
    stiffnesses = [f"{value:,.0f}" if value else "rigid" for value in workcell.gears.stiffness]
    rows.append(["Gear stiffness (N m/rad)", *stiffnesses])
    return rows


def line_table(workcell: Workcell) -> Rows:
    """Return a table of the bottle, tray, socket, belt and camera, in the base frame."""
    cell = workcell.cell
    rows = [
        ["The line", ""],
        ["Bottle", _describe_bottle(workcell)],
        *_tray_rows(workcell),
        ["Socket", _describe_socket(workcell)],
        ["Seat at the start", _describe_zone(workcell)],
    ]
    if cell.socket.yaw_deg:
        rows.append(["Socket's yaw", f"{_span(cell.socket.yaw_deg)}°"])
    rows.append(["Belt", _describe_belt(workcell)])
    if cell.conveyor and (running := running_times(workcell)):
        stops = (
            f"in {100 * cell.conveyor.stop_chance:g}% of the episodes the belt stops, or restarts "
            f"from rest. That begins at any moment, and takes {_span(cell.conveyor.ramp_ms)} ms"
        )
        rows.append(["Stops", stops])
        standing = _span(workcell.belt.stand)
        schedule = f"the belt runs for {_span(np.round(running, 1))} s, and stands for {standing} s"
        rows.append(["Stops, in the quote", schedule])
    rows.append(["Neighbours", _describe_neighbours(workcell)])
    rows.append(["Camera", _describe_camera(workcell)])
    if cycle := cell.cycle:
        release = (
            f"the gripper opens in {cycle.release_ms:g} ms, then rises {cycle.retreat_mm:g} mm"
        )
        rows.append(["Release", release])
        jaws = jaw_size(workcell)
        envelope = (
            f"within a cylinder of {2000 * jaws.radius:.4g} mm in diameter, which reaches "
            f"{1000 * jaws.reach:g} mm below the bottle's top"
        )
        rows.append(["Open jaws", envelope])
    obstacles = [obstacle.name or obstacle.shape for obstacle in cell.obstacles]
    rows.append(["Obstacles", ", ".join(obstacles) or "none"])
    rows.append(["Contact", "allowed with the socket" if cell.tolerances.touch else "not allowed"])
    return rows


def imperfection_table(workcell: Workcell) -> Rows:
    """Return a table of each imperfection, even if it is off. `arm_table` has the delay."""
    rows = [["Imperfections", "drawn for each episode, and hidden from the controller"]]
    for parameter in PARAMETERS:
        if parameter.report_row:
            label, text = parameter.report_row
            size = getattr(workcell.cell.imperfections, parameter.short_key)
            rows.append([label, text.format(size) if size else "no error"])
    return rows


def _drive_rows(workcell: Workcell) -> list[list[str]]:
    """Return the rows on the arm's servo and on a fitted model of its drives, if it has them."""
    rows = []
    if servo := workcell.servo:
        lag = f"{_span(servo.lag, 1000)} ms"
        if workcell.actuator:
            rows.append(["Servo's lag", lag])
        else:
            description = (
                f"a lag of {lag}, and {servo.bandwidth / (2 * np.pi):g} Hz of bandwidth. It is a "
                "generic model, and not the maker's control law"
            )
            rows.append(["Servo", description])
    if workcell.actuator:
        rows.append(["Drives", "a model fitted to logs of an arm"])
    return rows


def _tray_rows(workcell: Workcell) -> list[list[str]]:
    """Return the rows on the tray or the nest, its pockets and the grip, if the cell has one."""
    pick = workcell.cell.pick
    if pick is None:
        return []
    position = ", ".join(f"{axis} {mm:g}" for axis, mm in zip("xyz", pick.position_mm, strict=True))
    if pick.slots == (1, 1):
        place = ["Nest", f"at {position} mm. It is filled again during each cycle"]
    else:
        grid = "{} by {} slots, {:g} by {:g} mm apart".format(*pick.slots, *pick.pitch_mm)
        order = "Any slot may be a cycle's, and any other the next one's. All the rest are full"
        place = ["Tray", f"{grid}, from {position} mm. {order}"]
    pocket = f"{pick.depth_mm:g} mm deep, {pick.clearance_mm:g} mm clearance"
    if pick.yaw_deg is not None:
        pocket += f", at a yaw of {pick.yaw_deg:g}°"
    grip = (
        f"the gripper closes in {pick.grip_ms:g} ms. The bottle stands in the middle of its "
        "pocket, whose position is known exactly"
    )
    supply = f"{100 * pick.empty_chance:g}% of the slots are empty"
    if pick.slots != (1, 1):
        supply += f", and a new tray takes {pick.change_s:g} s"
    return [place, ["Pocket", pocket], ["Grip", grip], ["Supply, in the quote", supply]]


def _describe_bottle(workcell: Workcell) -> str:
    bottle = workcell.cell.bottle
    if bottle.size_mm:
        length, width = bottle.size_mm
        radius = bottle.corner_radius_mm or 0
        outline = f"{length:g} by {width:g} mm with corners of radius {radius:g} mm"
    else:
        outline = f"{bottle.diameter_mm:g} mm in diameter"
    return f"{outline}, {bottle.height_mm:g} mm tall, {bottle.mass_kg:g} kg"


def _describe_socket(workcell: Workcell) -> str:
    socket = workcell.cell.socket
    lead_in = "a shaped lead-in" if socket.lead_in else f"a {socket.chamfer_mm:g} mm chamfer"
    return f"{socket.depth_mm:g} mm deep, {socket.clearance_mm:g} mm clearance, {lead_in}"


def _describe_zone(workcell: Workcell) -> str:
    socket = workcell.cell.socket
    ranges = []
    for axis, middle, spread in zip("xyz", socket.position_mm, socket.spread_mm, strict=True):
        ranges.append(f"{axis} {_span((middle - spread, middle + spread))} mm")
    return ", ".join(ranges)


def _describe_belt(workcell: Workcell) -> str:
    conveyor = workcell.cell.conveyor
    if conveyor is None:
        return "none: the socket stands still"
    parts = [f"{_span(conveyor.speed_mm_s)} mm/s"]
    if conveyor.acceleration_mm_s2:
        parts.append(f"ramping at up to {conveyor.acceleration_mm_s2:g} mm/s²")
    if conveyor.ripple:
        parts.append(f"with {100 * conveyor.ripple:g}% of ripple at {_span(RIPPLE_HZ)} Hz")
    if not workcell.belt.uneven:
        parts.append("steady")
    return ", ".join(parts)


def _describe_neighbours(workcell: Workcell) -> str:
    if not workcell.belt.pitch:
        return "none: the socket stands alone"
    pitch = _span(np.round(workcell.belt.pitch, 4), 1000)
    return f"{pitch} mm apart, ahead and behind. Those ahead are filled"


def _describe_camera(workcell: Workcell) -> str:
    camera = workcell.camera
    if camera is None:
        return "a fresh picture at every control step"
    return f"{camera.rate:g} pictures a second, of which {100 * camera.dropout:g}% are lost"


def _span(ends: Iterable[float], scale: float = 1) -> str:
    """Return a range times a scale as "2 to 14", or as one number if its ends look the same."""
    return " to ".join(dict.fromkeys(f"{scale * end:g}" for end in ends))
