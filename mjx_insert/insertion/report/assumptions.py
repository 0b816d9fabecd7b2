"""What a cell assumes about its arm and its line, as rows of text under a header."""

from collections.abc import Iterable

import numpy as np

from mjx_insert.cell.episodes import RIPPLE_HZ
from mjx_insert.cell.randomization import PARAMETERS
from mjx_insert.cell.workcell import Workcell
from mjx_insert.robot.description import BUILT_IN_ARMATURE, BUILT_IN_ROBOTS


def idealisations(workcell: Workcell) -> list[str]:
    """Each way in which the simulated arm is better than any real one."""
    arm, rotors = workcell.arm, workcell.arm.model.dof_armature
    friction = workcell.imperfections.joint_friction or arm.friction.any()
    light = workcell.robot.model in BUILT_IN_ROBOTS and (rotors <= BUILT_IN_ARMATURE).all()
    ideal = {
        "rotors with little or no inertia": light or not rotors.any(),
        "rigid gears": not len(workcell.gears.flexible),
        "no friction": not (friction or arm.model.dof_damping.any()),
        "no delay": not workcell.latency[1],
    }
    # A fitted model stands for the whole drive.
    return [] if workcell.actuator else [name for name, holds in ideal.items() if holds]


def arm_table(workcell: Workcell) -> list[list[str]]:
    """The arm and how it is commanded."""
    robot, tool, servo = workcell.cell.robot, workcell.cell.tool, workcell.servo
    name = "from the cell's own MJCF"
    if robot.model in BUILT_IN_ROBOTS:
        name = f"Universal Robots UR{robot.model.removeprefix('ur')}"
    rows = {
        "Model": f"{name}, with {'calibrated' if robot.calibration else 'nominal'} kinematics",
        "Mount": robot.mount,
        "Interface": f"joint {'targets' if servo else 'torques'}, every "
        f"{1000 * workcell.control_step:g} ms",
        "Servo": servo
        and not workcell.actuator
        and f"a lag of {_span(servo.lag, 1000)} ms, and {servo.bandwidth / 2 / np.pi:g} Hz of "
        "bandwidth. It is a generic model, and not the maker's control law",
        "Servo's lag": servo and workcell.actuator and f"{_span(servo.lag, 1000)} ms",
        "Drives": workcell.actuator and "a model fitted to logs of an arm",
        "Delay of a command": f"{_span(workcell.delay, 1000)} ms" if workcell.delay[1] else "none",
        "Gravity": "compensated by the arm, for the nominal masses",
        "Start": f"at rest, within {robot.start_noise_deg:g}° of home",
        "Tool": f"{tool.mass_kg:g} kg, and {tool.length_mm:g} mm from flange to bottle's base",
        "Source of the drives' figures": robot.model in BUILT_IN_ROBOTS
        and not workcell.actuator
        and "the cell file. Universal Robots publishes no rotor inertias, gear stiffnesses or "
        "friction, so they are second-hand unless they were measured on this arm",
        "Not modelled": "backlash, the sag of gears under gravity, flex of the links and the "
        "mount, heat, a bottle that slips in the gripper, and the robot's own safety stops",
    }
    return [["The arm", ""], *([label, text] for label, text in rows.items() if text)]


def joint_table(workcell: Workcell) -> list[list[str]]:
    """A column for each joint."""
    arm = workcell.arm
    rows = {
        "Home (°)": np.degrees(workcell.home),
        "Speed limit (°/s)": np.degrees(arm.speed_limit),
        "Torque limit (N m)": arm.torque_limit,
        "Rotor inertia (kg m²)": arm.model.dof_armature,
        "Nominal dry friction (N m)": arm.friction,
        "Viscous friction (N m s/rad)": arm.model.dof_damping,
    }
    return [
        ["Joint", *arm.joint_names],
        ["Range (°)", *(_span(ends) for ends in np.degrees(arm.joint_range).round())],
        *([label, *(f"{value:.4g}" for value in values)] for label, values in rows.items()),
        [
            "Gear stiffness (N m/rad)",
            *(f"{k:,.0f}" if k else "rigid" for k in workcell.gears.stiffness),
        ],
    ]


def line_table(workcell: Workcell) -> list[list[str]]:
    """The bottle, the socket, the belt and the camera. Positions are in the base frame."""
    cell, camera = workcell.cell, workcell.camera
    bottle, socket, cycle = cell.bottle, cell.socket, cell.cycle
    outline = f"{bottle.diameter_mm or 0:g} mm in diameter"
    if bottle.size_mm:
        corners = f"corners of radius {bottle.corner_radius_mm or 0:g} mm"
        outline = f"{bottle.size_mm[0]:g} by {bottle.size_mm[1]:g} mm with {corners}"
    lead_in = "a shaped lead-in" if socket.lead_in else f"a {socket.chamfer_mm:g} mm chamfer"
    zone = zip("xyz", socket.position_mm, socket.spread_mm, strict=True)
    rows = {
        "Bottle": f"{outline}, {bottle.height_mm:g} mm tall, {bottle.mass_kg:g} kg",
        "Socket": f"{socket.depth_mm:g} mm deep, {socket.clearance_mm:g} mm clearance, {lead_in}",
        "Seat at the start": ", ".join(f"{x} {_span((at - by, at + by))} mm" for x, at, by in zone),
        "Socket's yaw": socket.yaw_deg and f"{_span(socket.yaw_deg)}°",
        "Belt": _belt(workcell),
        "Neighbours": _neighbours(workcell),
        "Camera": f"{camera.rate:g} pictures a second, of which {100 * camera.dropout:g}% are lost"
        if camera
        else "a fresh picture at every control step",
        "Release": cycle
        and f"the gripper opens in {cycle.release_ms:g} ms, then rises {cycle.retreat_mm:g} mm",
        "Obstacles": ", ".join(each.name or each.shape for each in cell.obstacles) or "none",
        "Contact": "allowed with the socket" if cell.tolerances.touch else "not allowed",
    }
    return [["The line", ""], *([label, text] for label, text in rows.items() if text)]


def imperfection_table(workcell: Workcell) -> list[list[str]]:
    """Every imperfection but the delay, which `arm_table` has. Those left out are named too."""
    rows = [["Imperfections", "drawn for each episode, and hidden from the controller"]]
    for parameter in PARAMETERS:
        if parameter.report_row:
            label, text = parameter.report_row
            size = getattr(workcell.cell.imperfections, parameter.short_key)
            rows.append([label, text.format(size) if size else "no error"])
    return rows


def _belt(workcell: Workcell) -> str:
    if (belt := workcell.cell.conveyor) is None:
        return "none: the socket stands still"
    ramp, ripple = belt.acceleration_mm_s2, belt.ripple
    parts = [f"{_span(belt.speed_mm_s)} mm/s"]
    parts += [f"ramping at up to {ramp:g} mm/s²"] * bool(ramp)
    parts += [f"with {100 * ripple:g}% of ripple at {_span(RIPPLE_HZ)} Hz"] * bool(ripple)
    return ", ".join(parts + ["steady"] * (not workcell.belt.uneven))


def _neighbours(workcell: Workcell) -> str:
    if not workcell.belt.pitch:
        return "none: the socket stands alone"
    pitch = _span(np.round(workcell.belt.pitch, 4), 1000)
    return f"{pitch} mm apart, ahead and behind. Those ahead are filled"


def _span(ends: Iterable[float], scale: float = 1) -> str:
    return " to ".join(dict.fromkeys(f"{scale * end:g}" for end in ends))
