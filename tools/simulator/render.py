"""Lays drives out for the OpenCL renderer, and runs it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyopencl as cl

from kernels import Device, EngineError
from tools.simulator.dice import Array
from tools.simulator.drives import LEVEL, Drives, Pose, camera_from_road
from tools.simulator.road import EXIT_WIDTH, MOST_LANES_BESIDE
from tools.simulator.things import PROPS, VEHICLES, Kind, ahead_of

SOURCES = ["common.cl", "ground.cl", "scenery.cl", "vehicles.cl", "windscreen.cl", "render.cl", "sensor.cl"]
KNOTS = 420 * np.linspace(0, 1, 48) ** 2  # the distances at which rays meet the road's shape
NOWHERE = 1e5
JOLT = 0.015  # metres by which vehicles rise and fall on their springs

Fields = dict[str, Array]


@dataclass(frozen=True)
class Camera:
    """A pinhole camera. Its width and height are even."""

    width: int
    height: int
    focal: float
    cx: float
    cy: float

    @classmethod
    def centred(cls, width: int, height: int, focal: float) -> "Camera":
        return cls(width, height, focal, width / 2, height / 2)


MODEL_VIEW = Camera(512, 256, 910.0, 256.0, 47.6)  # what supercombo's road input shows


class Renderer:
    """Films drives with one camera. A renderer serves one thread."""

    def __init__(self, device: Device, camera: Camera) -> None:
        self.device, self.camera = device, camera
        self._kernels: dict[str, cl.Kernel] = {}
        self._buffers: dict[tuple[str, int], cl.Buffer] = {}

    def build(self, drives: Drives) -> None:
        """Compile the kernels, once. Any drives will do: they only supply the names of the fields."""
        if not self._kernels:
            program = self.device.build(self._source(drives.look, lay_out(drives, np.zeros((1, 1, 1)), LEVEL)))
            self._kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}

    def film(self, drives: Drives, times: Array, mount: Array, codec: bool = False, out: Array | None = None) -> Array:
        """I420 pictures, indexed (drive, time). `codec` imitates video compression along each drive."""
        views = lay_out(drives, times[None, :, None], mount)
        self.build(drives)
        count, width, height = len(drives.camera_height), self.camera.width, self.camera.height
        if out is None:
            out = np.empty((count, len(times), height * 3 // 2, width), np.uint8)
        looks = self._upload("looks", drives.look)
        colours = self._buffer("colours", count * len(times) * width * height * 4)
        pictures, softened = self._buffer("pictures", out.nbytes), self._buffer("softened", out.nbytes)

        def launch(name: str, size: tuple[int, int, int], *buffers: cl.Buffer) -> None:
            self._kernels[name](self.device.queue, size, (8, 8, 1), looks, np.int32(len(times)), *buffers)

        def grid(columns: int, rows: int, layers: int) -> tuple[int, int, int]:
            return -(-columns // 8) * 8, -(-rows // 8) * 8, layers

        frames = count * len(times)
        launch("render", grid(width, height, frames), self._upload("views", views), colours)
        launch("develop", grid(width // 2, height // 2, frames), colours, pictures)
        if codec:
            launch("compress", grid(width // 8 + 2, height // 8 + 2, count * 3), pictures)
            launch("soften", grid(width, height * 3 // 2, frames), pictures, softened)
        cl.enqueue_copy(self.device.queue, out, softened if codec else pictures)
        return out

    def _source(self, look: Fields, view: Fields) -> str:
        constants = {name.upper(): value for name, value in vars(self.camera).items()}
        constants |= {name: float(constants[name]) for name in ("FOCAL", "CX", "CY")}
        constants |= {kind.name: kind.value for kind in Kind}
        constants |= {"KNOTS": len(KNOTS), "THINGS": VEHICLES + PROPS}
        constants |= {"MOST_LANES_BESIDE": MOST_LANES_BESIDE, "EXIT_WIDTH": EXIT_WIDTH}
        literals = {name: f"{value!r}f" if isinstance(value, float) else value for name, value in constants.items()}
        lines = [f"#define {name} {literal}" for name, literal in literals.items()]
        lines += [declare("Look", look), declare("View", view)]
        return "\n".join(lines + [Path(__file__).with_name(name).read_text() for name in SOURCES])

    def _buffer(self, name: str, size: int) -> cl.Buffer:
        if (name, size) not in self._buffers:
            self._buffers[name, size] = cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE, size)
        return self._buffers[name, size]

    def _upload(self, name: str, fields: Fields) -> cl.Buffer:
        structs = np.ascontiguousarray(np.concatenate(list(fields.values()), -1, dtype=np.float32))
        buffer = self._buffer(name, structs.nbytes)
        cl.enqueue_copy(self.device.queue, buffer, structs)
        return buffer


def fastest_device() -> Device:
    try:
        return Device.open("gpu")
    except EngineError:
        return Device.open("cpu")


def declare(name: str, fields: Fields) -> str:
    """The C struct that has these fields' items in a row, all as floats."""
    members = [key if value.shape[-1] == 1 else f"{key}[{value.shape[-1]}]" for key, value in fields.items()]
    return f"typedef __global const struct {{ float {', '.join(members)}; }} *{name};"


def lay_out(drives: Drives, time: Array, mount: Array) -> Fields:
    """The fields of each picture's `View`: x ahead along the road's tangent, y to the right, z up."""
    road, pose = drives.road, drives.pose(time)
    along = pose.position + KNOTS
    view = {
        "time": time,
        "position": pose.position,
        "speed": drives.travel.speed(time),
        "offset": pose.offset,
        "height": drives.camera_height,
        "heading": road.bends(pose.position, 1),
        "grade": road.hills(pose.position, 1),
        "camera_from_road": camera_from_road(pose, mount).reshape(*pose.position.shape[:2], 9),
        "knot": KNOTS,
        "bend": road.bends.departure(pose.position, KNOTS),
        "rise": road.hills.departure(pose.position, KNOTS),
        "lane_width": road.lane_width(along),
        "left_edge": road.edge(along, 0),
        "right_edge": road.edge(along, 1),
    }
    vehicles, props = place_vehicles(drives, pose, time), place_props(drives, pose)
    things = {name: np.concatenate([full(pose, vehicles[name]), full(pose, props[name])], -1) for name in vehicles}
    far_to_near = np.argsort(-things["x"], -1)
    view |= {f"thing_{name}": np.take_along_axis(values, far_to_near, -1) for name, values in things.items()}
    return {name: full(pose, values) for name, values in view.items()}


def full(pose: Pose, values: Array) -> Array:
    return np.broadcast_to(values, (*pose.position.shape[:2], values.shape[-1]))


def place(drives: Drives, pose: Pose, present: Array, ahead: Array, offset: Array, size: Array) -> Fields:
    road = drives.road
    return {
        "x": np.where(present, ahead, NOWHERE),
        "y": offset - pose.offset + road.bends.departure(pose.position, ahead),
        "z": road.hills.departure(pose.position, ahead) - drives.camera_height,
        "yaw": road.bends(pose.position + ahead, 1) - road.bends(pose.position, 1),
        "width": size[..., 0],
        "height": size[..., 1],
        "length": size[..., 2],
    }


def place_vehicles(drives: Drives, pose: Pose, time: Array) -> Fields:
    traffic = drives.traffic
    position = traffic.travel.position(time)
    ahead = ahead_of(pose.position, position)
    width = drives.road.lane_width(pose.position + ahead)
    fields = place(drives, pose, traffic.present, ahead, traffic.steering(position) * width, traffic.size)
    fields["yaw"] += (traffic.steering(position + 1) - traffic.steering(position)) * width
    fields["z"] += JOLT * np.sin(0.3 * position + traffic.seed)
    return fields | traffic.lamps(time) | {"kind": traffic.kind, "seed": traffic.seed, "facing": traffic.oncoming}


def place_props(drives: Drives, pose: Pose) -> Fields:
    scenery = drives.scenery
    ahead = ahead_of(pose.position, scenery.position)
    left, right = (drives.road.edge(pose.position + ahead, side) for side in (0, 1))
    spanning = scenery.side == 0
    offset = np.where(scenery.side < 0, left, right) + scenery.side * scenery.setback
    fields = place(drives, pose, scenery.present, ahead, np.where(spanning, (left + right) / 2, offset), scenery.size)
    fields["width"] = fields["width"] + spanning * (right - left + 3)
    unlit = dict.fromkeys(["braking", "indicator"], np.zeros(PROPS))
    return fields | unlit | {"kind": scenery.kind, "seed": scenery.seed, "facing": scenery.side}
