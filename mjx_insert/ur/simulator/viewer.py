"""A live view of a `Simulator` in a browser, through viser."""

import functools
import operator
import threading
from typing import Any

import mujoco
import numpy as np
import trimesh

from mjx_insert.cell.scene import belt_bounds, scene_spec
from mjx_insert.ur.driver.commands import from_extra
from mjx_insert.ur.simulator.line import Socket
from mjx_insert.ur.simulator.simulator import Simulator
from mjx_insert.ur.zone import make_zone

PORT, FRAME_TIME = 8080, 0.04  # the first port that is tried, and s
_VISIBLE_GROUPS = 3  # as in MuJoCo's own viewer
_DOWN = np.array([0.0, 1, 0, 0])  # turns the flange's z axis downward


class Viewer:
    """Call it after each tick. A thread of its own draws the newest state."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._workcell = simulator, simulator.workcell
        self._model = scene_spec(self._workcell, looks=True).compile()
        self._data = mujoco.MjData(self._model)
        mujoco.mj_kinematics(self._model, self._data)
        viser = from_extra("viser")
        self._server = viser.ViserServer(simulator.host, PORT, label="mjx-insert", verbose=False)
        self.url = f"http://{simulator.host}:{self._server.get_port()}"
        self._scene = self._server.scene
        self._server.gui.configure_theme(show_logo=False, show_share_button=False)
        self._status = self._server.gui.add_markdown("")
        self._socket_body, self._bottle = (self._model.body(x).id for x in ("socket", "bottle"))
        carried = self._model.body_rootid == self._model.body_rootid[self._socket_body]
        bodies = np.flatnonzero(~carried).tolist()
        self._bodies = {body: self._add_body(f"/body_{body}", body) for body in bodies}
        self._sockets: dict[Socket, tuple[Any, Any]] = {}
        self._add_line()
        self(simulator)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._draw_often, daemon=True)
        self._thread.start()

    def __call__(self, simulator: Simulator) -> None:
        """Takes the state, on the simulator's thread."""
        if simulator.ticks % round(FRAME_TIME / 2 / simulator.tick) == 0:
            line = simulator.line
            sockets = [(socket, line.position(socket)) for socket in line.in_view()]
            self._state = simulator.arm.qpos, simulator.arm.holds_bottle, sockets

    def close(self) -> None:
        """Stops the server."""
        self._closed.set()
        self._thread.join()
        self._server.stop()

    def _draw_often(self) -> None:
        while not self._closed.wait(FRAME_TIME):
            with self._server.atomic():
                self._draw(*self._state)

    def _draw(self, qpos: np.ndarray, held: bool, sockets: list[tuple[Socket, np.ndarray]]) -> None:
        self._data.qpos[: len(qpos)] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        for body, frame in self._bodies.items():
            frame.position, frame.wxyz = self._data.xpos[body].copy(), self._data.xquat[body].copy()
        self._bodies[self._bottle].visible = held
        for gone in self._sockets.keys() - dict(sockets).keys():
            self._sockets.pop(gone)[0].remove()
        for socket, position in sockets:
            frame, bottle = self._sockets.get(socket) or self._add_socket(socket)
            frame.position = position
            bottle.visible = socket.filled
        self._status.content = _status(self._simulator)

    def _add_socket(self, socket: Socket) -> tuple[Any, Any]:
        name, yaw = f"/socket_{socket.index}", socket.yaw
        frame = self._add_body(name, self._socket_body)
        frame.wxyz = np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])
        bottle = self._add_body(f"{name}/bottle", self._bottle)
        bottle.position, bottle.wxyz = (0, 0, self._workcell.bottle.height / 2), _DOWN
        self._sockets[socket] = frame, bottle
        return frame, bottle

    def _add_body(self, name: str, body: int) -> Any:
        """A frame, with one mesh for each colour of the body's geoms."""
        model, frame = self._model, self._scene.add_frame(name, show_axes=False)
        parts: dict[tuple[float, ...], list[trimesh.Trimesh]] = {}
        for geom in np.flatnonzero(
            (model.geom_bodyid == body) & (model.geom_group < _VISIBLE_GROUPS)
        ):
            material = model.geom_matid[geom]
            color = model.geom_rgba[geom] if material < 0 else model.mat_rgba[material]
            if model.geom(geom).name != "belt" and (mesh := _mesh(model, int(geom))):
                parts.setdefault(tuple(color[:3].tolist()), []).append(mesh)
        for index, (color, meshes) in enumerate(parts.items()):
            mesh = functools.reduce(operator.add, meshes).smooth_shaded
            self._scene.add_mesh_simple(f"{name}/{index}", mesh.vertices, mesh.faces, color=color)
        return frame

    def _add_line(self) -> None:
        """The belt as far as the camera sees, the pick-up zone, the floor, and a point of view."""
        workcell, line = self._workcell, self._simulator.line
        (low, high), axes, middle = (
            belt_bounds(workcell),
            workcell.belt.axes,
            workcell.socket.position,
        )
        if line.direction.any():
            low[0], high[0] = middle @ axes[:, 0] + np.array(line.view)
        turn = np.zeros(4)
        mujoco.mju_mat2Quat(turn, axes.ravel())
        place = axes @ (low + high) / 2
        self._scene.add_box("/belt", (61, 69, 71), high - low, wxyz=turn, position=place)
        size = (
            2 * abs(workcell.mount) @ make_zone(workcell).reach + 2 * workcell.socket.outer_radius
        )
        place = np.r_[middle[:2], high[2]]
        self._scene.add_box("/zone", (46, 168, 97), np.r_[size[:2], 0.001], position=place)
        ground = self._model.geom("ground").pos
        self._scene.add_grid("/floor", 4, 4, cell_size=0.1, section_size=0.5, position=ground)
        bearing = np.arctan2(middle[1], middle[0]) + np.radians(-50)
        center = 0.6 * middle + [0, 0, 0 if workcell.hangs else 0.18]
        eye = np.array([np.cos(bearing), np.sin(bearing), 0.5]) * 1.9 * np.linalg.norm(middle)
        camera = self._server.initial_camera
        camera.position, camera.look_at, camera.fov = center + eye, center, np.radians(40)


def _status(simulator: Simulator) -> str:
    program, figures = simulator.program, simulator.figures[:]
    ended = f"stopped by {program.ended_by}" if program.ended_by else "not started"
    lines = [f"**Simulated.** The program is {'playing' if program.playing else ended}."]
    lines.append(f"Cycles: {len(figures)}, complete: {sum(each.complete for each in figures)}")
    if figures:
        lines.append(f"Last error: {figures[-1].error_mm:.2f} mm")
    return "\n\n".join(lines)


def _mesh(model: mujoco.MjModel, geom: int) -> trimesh.Trimesh | None:
    """In its body's frame. None for a plane."""
    size, create, kinds = model.geom_size[geom], trimesh.creation, mujoco.mjtGeom
    match kinds(model.geom_type[geom]):
        case kinds.mjGEOM_MESH:
            mesh = model.mesh(model.geom_dataid[geom])
            vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
            shape = trimesh.Trimesh(vertices, model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]])
        case kinds.mjGEOM_BOX:
            shape = create.box(2 * size)
        case kinds.mjGEOM_CYLINDER:
            shape = create.cylinder(size[0], 2 * size[1])
        case kinds.mjGEOM_CAPSULE:
            shape = create.capsule(2 * size[1], size[0], count=[16, 32])
        case kinds.mjGEOM_SPHERE | kinds.mjGEOM_ELLIPSOID:
            shape = create.icosphere().apply_scale(np.where(size, size, size[0]))
        case _:
            return None
    pose = trimesh.transformations.quaternion_matrix(model.geom_quat[geom])
    pose[:3, 3] = model.geom_pos[geom]
    return shape.apply_transform(pose)
