"""A live view of a `Simulator` in a browser, through viser."""

import functools
import operator
import threading
from typing import TYPE_CHECKING, NamedTuple

import mujoco
import numpy as np
import trimesh

from mjx_insert.cell.episodes import pick_yaw
from mjx_insert.cell.scene.models import belt_bounds, scene_spec
from mjx_insert.cell.scene.socket import yaw_quaternion
from mjx_insert.cell.zone import make_zone
from mjx_insert.ur.requirements import import_extra
from mjx_insert.ur.simulator.conveyor import SimulatedSocket
from mjx_insert.ur.simulator.server import Simulator

if TYPE_CHECKING:
    import viser

PORT = 8080  # the first port that is tried
FRAME_TIME = 0.04  # s
_VISIBLE_GROUPS = 3  # as in MuJoCo's own viewer
_DOWN = np.array([0.0, 1, 0, 0])  # turns the flange's z axis downward
_TRAY_BOTTLES = "tray_bottles", "tray_next"  # bodies that the view replaces with a node per slot


class _SocketHandles(NamedTuple):
    """The nodes of viser's scene for one socket, and for the bottle in it."""

    socket: "viser.FrameHandle"
    bottle: "viser.FrameHandle"


class Viewer:
    """A web page that shows a simulator. Call it after each tick, and its own thread draws."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._workcell = simulator.workcell
        self._model = scene_spec(self._workcell, looks=True).compile()
        self._data = mujoco.MjData(self._model)
        mujoco.mj_kinematics(self._model, self._data)
        self._server = import_extra("viser").ViserServer(
            simulator.host, PORT, label="mjx-insert", verbose=False
        )
        self.url = f"http://{simulator.host}:{self._server.get_port()}"
        """The address of the page."""
        self._scene = self._server.scene
        self._server.gui.configure_theme(show_logo=False, show_share_button=False)
        self._status = self._server.gui.add_markdown("")
        self._socket_body = self._model.body("socket").id
        self._bottle_body = self._model.body("bottle").id
        carried = self._model.body_rootid == self._model.body_rootid[self._socket_body]
        bodies = [
            body
            for body in np.flatnonzero(~carried).tolist()
            if self._model.body(body).name not in _TRAY_BOTTLES
        ]
        self._bodies = {body: self._add_body(f"/body_{body}", body) for body in bodies}
        self._sockets: dict[SimulatedSocket, _SocketHandles] = {}
        slots = self._workcell.tray.slots if self._workcell.tray else np.zeros((0, 3))
        self._tray_bottles = [self._add_slot(index, slot) for index, slot in enumerate(slots)]
        self._add_conveyor()
        self._aim_camera()
        self(simulator)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._draw_often, daemon=True)
        self._thread.start()

    def __call__(self, simulator: Simulator) -> None:
        """Take a snapshot of the state, on the simulator's thread."""
        if simulator.ticks % round(FRAME_TIME / 2 / simulator.tick) == 0:
            conveyor = simulator.conveyor
            sockets = [(socket, conveyor.position(socket)) for socket in conveyor.in_view()]
            tray = simulator.world.tray
            filled = tray.filled.tolist() if tray else []
            self._state = simulator.arm.qpos, simulator.arm.holds_bottle, sockets, filled

    def close(self) -> None:
        """Stop drawing, and stop the web server."""
        self._closed.set()
        self._thread.join()
        self._server.stop()

    def _draw_often(self) -> None:
        while not self._closed.wait(FRAME_TIME):
            with self._server.atomic():
                self._draw(*self._state)

    def _draw(
        self,
        qpos: np.ndarray,
        held: bool,
        sockets: list[tuple[SimulatedSocket, np.ndarray]],
        filled: list[bool],
    ) -> None:
        self._data.qpos[: len(qpos)] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        for body, frame in self._bodies.items():
            frame.position = self._data.xpos[body].copy()
            frame.wxyz = self._data.xquat[body].copy()
        self._bodies[self._bottle_body].visible = held
        for bottle, stands in zip(self._tray_bottles, filled, strict=True):
            bottle.visible = stands
        for gone in self._sockets.keys() - dict(sockets).keys():
            self._sockets.pop(gone).socket.remove()
        for socket, position in sockets:
            frame, bottle = self._sockets.get(socket) or self._add_socket(socket)
            frame.position = position
            bottle.visible = socket.filled
        self._status.content = _status(self._simulator)

    def _add_socket(self, socket: SimulatedSocket) -> _SocketHandles:
        name = f"/socket_{socket.index}"
        frame = self._add_body(name, self._socket_body)
        frame.wxyz = yaw_quaternion(socket.yaw)
        self._sockets[socket] = _SocketHandles(frame, self._add_bottle(name))
        return self._sockets[socket]

    def _add_slot(self, index: int, position: np.ndarray) -> "viser.FrameHandle":
        """Add a slot of the tray at a position in metres, and return the node of its bottle."""
        name = f"/slot_{index}"
        turn = yaw_quaternion(pick_yaw(self._workcell))
        self._scene.add_frame(name, show_axes=False, position=position, wxyz=turn)
        return self._add_bottle(name)

    def _add_bottle(self, parent: str) -> "viser.FrameHandle":
        """Add a bottle that stands at the origin of the node `parent`, and return it."""
        bottle = self._add_body(f"{parent}/bottle", self._bottle_body)
        bottle.position = 0, 0, self._workcell.bottle.height / 2
        bottle.wxyz = _DOWN
        return bottle

    def _add_body(self, name: str, body: int) -> "viser.FrameHandle":
        """Add a frame with one mesh for each colour of a body's geoms, and return it."""
        model = self._model
        frame = self._scene.add_frame(name, show_axes=False)
        parts: dict[tuple[float, ...], list[trimesh.Trimesh]] = {}
        visible = (model.geom_bodyid == body) & (model.geom_group < _VISIBLE_GROUPS)
        for geom in np.flatnonzero(visible):
            material = model.geom_matid[geom]
            color = model.geom_rgba[geom] if material < 0 else model.mat_rgba[material]
            if model.geom(geom).name != "belt" and (mesh := _mesh(model, int(geom))):
                parts.setdefault(tuple(color[:3].tolist()), []).append(mesh)
        for index, (color, meshes) in enumerate(parts.items()):
            mesh = functools.reduce(operator.add, meshes).smooth_shaded
            self._scene.add_mesh_simple(f"{name}/{index}", mesh.vertices, mesh.faces, color=color)
        return frame

    def _add_conveyor(self) -> None:
        """Add the belt as far as the camera sees, the pick-up zone and the floor."""
        workcell = self._workcell
        conveyor = self._simulator.conveyor
        low, high = belt_bounds(workcell)
        axes = workcell.belt.axes
        middle = workcell.socket.position
        if conveyor.direction.any():
            low[0], high[0] = middle @ axes[:, 0] + np.array(conveyor.view)
        turn = np.zeros(4)
        mujoco.mju_mat2Quat(turn, axes.ravel())
        place = axes @ (low + high) / 2
        self._scene.add_box("/belt", (61, 69, 71), high - low, wxyz=turn, position=place)
        half_size = abs(workcell.mount) @ make_zone(workcell).half_size
        size = 2 * (half_size + workcell.socket.outer_radius)
        place = np.r_[middle[:2], high[2]]
        self._scene.add_box("/zone", (46, 168, 97), np.r_[size[:2], 0.001], position=place)
        ground = self._model.geom("ground").pos
        self._scene.add_grid("/floor", 4, 4, cell_size=0.1, section_size=0.5, position=ground)

    def _aim_camera(self) -> None:
        """Point the browser's first view at the arm and the pick-up zone."""
        workcell = self._workcell
        middle = workcell.socket.position
        bearing = np.arctan2(middle[1], middle[0]) + np.radians(-50)
        center = 0.6 * middle + [0, 0, 0 if workcell.hangs else 0.18]
        eye = np.array([np.cos(bearing), np.sin(bearing), 0.5]) * 1.9 * np.linalg.norm(middle)
        camera = self._server.initial_camera
        camera.position = center + eye
        camera.look_at = center
        camera.fov = np.radians(40)


def _status(simulator: Simulator) -> str:
    """Return the Markdown that says what the program does, and how its cycles went."""
    program = simulator.program
    metrics = simulator.cycle_metrics[:]
    ended = f"stopped by {program.ended_by}" if program.ended_by else "not started"
    lines = [f"**Simulated.** The program is {'playing' if program.playing else ended}."]
    lines.append(f"Cycles: {len(metrics)}, complete: {sum(each.complete for each in metrics)}")
    if metrics:
        lines.append(f"Last error: {metrics[-1].error_mm:.2f} mm")
    if simulator.operator.is_at_tray:
        lines.append("The tray is being changed.")
    elif tray := simulator.world.tray:
        lines.append(f"Bottles in the tray: {tray.filled.sum()} of {len(tray.filled)}")
    return "\n\n".join(lines)


def _mesh(model: mujoco.MjModel, geom: int) -> trimesh.Trimesh | None:
    """Return a geom as a mesh in its body's frame, or None for a plane."""
    size = model.geom_size[geom]
    create = trimesh.creation
    kinds = mujoco.mjtGeom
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
