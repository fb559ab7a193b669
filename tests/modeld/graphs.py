"""Tiny models with each generation's real interface, written out apart from modeld's own tables.

They give a planted output vector, except that `echo` makes the meta head show the images and the plan head the other
inputs, one value for each row. Their features are the newest road pixel, and their curvature that plus a half.
"""

import base64
import pickle
from dataclasses import dataclass, field

import numpy as np
import onnx

from messaging import TICK_NS, CameraState, Frame, Intrinsics
from tools.twins import Net

IMAGE = (1, 12, 128, 256)
CENTRE = 64 * 256 + 128  # of a packed channel
CHANNEL = 128 * 256
LINES = {"lane_lines": 528, "lane_lines_prob": 8, "road_edges": 264}
FRAME_HEADS = {"meta": 55, "desire_pred": 32, "pose": 12, "wide_from_device_euler": 6, "road_transform": 12}
TRAFFIC, CONTROL = {"traffic_convention": (1, 2)}, {"lateral_control_params": (1, 2)}
OLD_IMAGES, NEW_IMAGES = {"input_imgs": IMAGE, "big_input_imgs": IMAGE}, {"img": IMAGE, "big_img": IMAGE}


@dataclass
class File:
    inputs: dict
    heads: dict  # name -> size, in order
    metadata: bool = True
    dtype: type = np.float32
    pixels: type = np.uint8
    opset: int = 17
    queues: dict = field(default_factory=dict)

    def span(self, head):
        start = sum(list(self.heads.values())[: list(self.heads).index(head)])
        return slice(start, start + self.heads[head])


def old_heads(lead, meta, stop_lines=0, **last):
    ahead = {"lead": lead, "lead_prob": 3, **({"stop_lines": stop_lines} if stop_lines else {})}
    return {"plan": 4955, **LINES, **ahead, "desire_state": 8, "meta": meta, "desire_pred": 32, "pose": 12, **last}


def g1(images, lead, meta, stop_lines=0):
    inputs = {**images, "desire": (1, 8), **TRAFFIC, "initial_state": (1, 512)}
    return [File(inputs, old_heads(lead, meta, stop_lines, hidden_state=512), False, pixels=np.float32, opset=9)]


def g2(rows, extra_inputs, **heads):
    inputs = {**OLD_IMAGES, "desire": (1, 100, 8), **TRAFFIC, **extra_inputs, "features_buffer": (1, rows, 128)}
    heads = old_heads(102, 48, wide_from_device_euler=6, sim_pose=12, **heads, hidden_state=128, pad=2)
    return [File(inputs, heads, False, pixels=np.float32, opset=14)]


def policy_inputs(rows):
    histories = {"desire": (1, rows, 8), "prev_desired_curv": (1, rows, 1), "features_buffer": (1, rows, 512)}
    return {**histories, **TRAFFIC, **CONTROL}


def g4a(rows):
    scene = {"plan": 4955, **LINES, "lead": 102, "lead_prob": 3, "desire_state": 8}
    policy = File(policy_inputs(rows), {**scene, "sim_pose": 12, "desired_curvature": 2, "pad": 2})
    return [File(OLD_IMAGES, {**FRAME_HEADS, "hidden_state": 512, "pad": 3}), policy]


def g5(pulses, features, heads):
    inputs = {**NEW_IMAGES, "desire_pulse": pulses, **TRAFFIC, "action_t": (1, 2), "features_buffer": features}
    return [File(inputs, heads, opset=20)]


def action_heads(features):
    ahead = {"plan": 990, "lead": 144, "lead_prob": 3, "desire_state": 8, "action": 4}
    return {**LINES, **FRAME_HEADS, **ahead, "hidden_state": features, "pad": 2}


def g6(image, images_queue):
    inputs = {image: (2, 6, 128, 256), "desire": (8,), **TRAFFIC, "action_t": (1, 2)}
    queues = {images_queue: (2, 5, 6, 128, 256), "state_desire_q": (100, 1, 8), "state_feat_q": (96, 1, 512)}
    return [File(inputs, action_heads(512), opset=20, queues=queues)]


G3_HEADS = old_heads(102, 48, wide_from_device_euler=6, sim_pose=12, road_transform=12, desired_curvature=2)
G3_INPUTS = {**OLD_IMAGES, **policy_inputs(100), "features_buffer": (1, 99, 512)}
G4C_VISION = {**FRAME_HEADS, **LINES, "lead": 144, "lead_prob": 3, "hidden_state": 512}
G4C_POLICY = {"plan": 990, "desire_state": 8, "pad": 2}
GRAPHS = {
    "G1a": g1({"input_imgs": IMAGE}, 55, 32),
    "G1b": g1({"input_imgs": IMAGE}, 255, 32),
    "G1c": g1({"input_imgs": IMAGE}, 102, 48),
    "G1d": g1(OLD_IMAGES, 102, 48, stop_lines=52),
    "G2a": g2(99, {}),
    "F3": g2(8, {}),
    "G2b": g2(99, {"nav_features": (1, 256), "nav_instructions": (1, 150)}, road_transform=12),
    "G3": [File(G3_INPUTS, {**G3_HEADS, "hidden_state": 512}, dtype=np.float16, pixels=np.float16)],
    "0.9.8": g4a(100),
    "0.9.9": g4a(25),
    "G4b": [
        File(NEW_IMAGES, {**G4C_VISION, "lead": 102, "pad": 2}),
        File(policy_inputs(25), {"plan": 4955, "desire_state": 8, "desired_curvature": 2, "pad": 3}, opset=14),
    ],
    "G4c": [
        File(NEW_IMAGES, G4C_VISION, dtype=np.float16),
        File({"desire_pulse": (1, 25, 8), **TRAFFIC, "features_buffer": (1, 25, 512)}, G4C_POLICY, dtype=np.float16),
    ],
    "G5": g5((1, 25, 8), (1, 24, 512), G4C_VISION | G4C_POLICY),
    "G5 big": g5((1, 33, 8), (1, 32, 32, 512), action_heads(16384)),
    "G6": g6("new_img", "state_img_q"),
    "G6 opaque": g6("warped", "state_pictures"),
}


def echoed_elements(name, shape):
    """Which elements of a flattened input are shown."""
    size = int(np.prod(shape))
    if "img" in name or name == "warped" or name == "state_pictures":
        return range(CENTRE, size, 6 * CHANNEL)
    if "desire" in name and "curv" not in name:
        return range(3, size, 8)  # lane change left
    if "feat" in name and "nav" not in name:
        return range(0, size, size // (shape[0] if name.startswith("state") else shape[1]))
    return range(min(size, 100) if name != "initial_state" else 1)


def is_image(shape):
    return shape[-2:] == (128, 256)


def planted_vector(file):
    return np.random.default_rng(len(file.heads)).normal(size=sum(file.heads.values())).astype(np.float16)


def build(file, echo):
    net = Net(0, file.dtype, file.opset)
    declared = file.inputs | file.queues
    for name, shape in declared.items():
        net.input(name, shape, file.pixels if is_image(shape) else None)

    def show(name, elements):
        picked = net.op("Gather", net.reshape(name, -1), net.ints(*elements), axis=0)
        return net.cast(picked)

    shown = {"meta": [], "plan": []}
    for name, shape in declared.items():
        elements = echoed_elements(name, shape)
        shown["meta" if is_image(shape) else "plan"].append((show(name, elements), len(elements)))
    first = next(iter(file.inputs))
    if is_image(file.inputs[first]):
        newest = show(first, [CENTRE + 6 * CHANNEL * (file.inputs[first] == IMAGE)])
    else:
        newest = show("features_buffer", echoed_elements("features_buffer", file.inputs["features_buffer"])[-1:])

    parts = {}
    for head, size in file.heads.items():
        parts[head] = net.const(planted_vector(file)[file.span(head)])
        if echo and shown.get(head):
            names, counts = zip(*shown[head], strict=True)
            parts[head] = net.op("Concat", *names, net.const(np.zeros(size - sum(counts))), axis=0)
        elif head == "hidden_state" or (echo and head == "desired_curvature"):
            parts[head] = net.op("Add", newest, net.const(np.full(size, 0.5 * (head != "hidden_state"))))
    for (name, shape), row in zip(file.queues.items(), [first, "desire", parts.get("hidden_state")], strict=False):
        axis = int(is_image(shape))
        row = net.reshape(row, *shape[:axis], 1, *shape[axis + 1 :])
        queue = net.op("Concat", net.rows(name, 1, shape[axis], axis), row, axis=axis)
        net.output(f"next_{name}", queue, shape, np.uint8 if axis else None)
    rows = [net.reshape(parts[head], 1, size) for head, size in file.heads.items()]
    return net.model("test", *rows, heads=list(file.heads) if file.metadata else ())


def save(generation, folder, echo=True):
    """Returns what to pass as --model."""
    files = GRAPHS[generation]
    names = ["model.onnx"] if len(files) == 1 else ["driving_vision.onnx", "driving_policy.onnx"]
    for name, file in zip(names, files, strict=True):
        onnx.save(build(file, echo), folder / name)
    return str(folder / names[0] if len(files) == 1 else folder)


def echoes(generation, vector):
    """What each input held, according to the output vector of an echoing model."""
    found = {}
    for file in GRAPHS[generation]:
        own, vector = np.split(vector, [sum(file.heads.values())])
        taken = {"meta": 0, "plan": 0}
        for name, shape in (file.inputs | file.queues).items():
            head, count = "meta" if is_image(shape) else "plan", len(echoed_elements(name, shape))
            found[name] = own[file.span(head)][taken[head] : taken[head] + count].tolist()
            taken[head] += count
    return found


def encode_slices(slices):
    return base64.encodebytes(pickle.dumps(slices, 4)).decode()


def flat_frame(tick, value=None, **changes):
    """A frame of one grey, by default its tick's number plus one, that fills both of the model's views."""
    fields = {"valid": True, "frameId": tick, "tick": tick, "timestampSource": tick * TICK_NS} | changes
    fields.setdefault("intrinsics", Intrinsics(20.0, 20.0, 16.0, 12.0, known=True))
    pixels = np.full((36, 32), tick + 1 if value is None else value, np.uint8)
    return Frame(CameraState(width=32, height=24, **fields), pixels)
