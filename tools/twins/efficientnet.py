"""Twins of the EfficientNet generations: flowpilot's F2 and F3."""

from collections.abc import Sequence

import onnx

from tools.twins.net import IMAGE, PUBLISHED, Net, Scale

# (expansion, kernel, stride, output channels, blocks)
EFFICIENTNET_B2 = [(1, 3, 1, 16, 2), (6, 3, 2, 24, 3), (6, 5, 2, 48, 3), (6, 3, 2, 88, 4),
                   (6, 5, 1, 120, 4), (6, 5, 2, 208, 5), (6, 3, 1, 352, 2)]  # fmt: skip
EFFICIENTNET_B0 = [(1, 3, 1, 16, 1), (6, 3, 2, 24, 2), (6, 5, 2, 40, 2), (6, 3, 2, 80, 3),
                   (6, 5, 1, 112, 3), (6, 5, 2, 192, 4), (6, 3, 1, 320, 1)]  # fmt: skip


def efficientnet(net: Net, x: str, stages: Sequence[tuple[int, ...]]) -> str:
    x = net.op("Elu", net.conv(x, net.scale.wide(32), 3, 2, pixels=True))
    for expansion, k, first_stride, channels, blocks in stages:
        out = net.scale.wide(channels)
        for block in range(net.scale.deep(blocks)):
            inner = net.width[x] * expansion
            y = net.op("Elu", net.conv(x, inner)) if expansion > 1 else x
            y = net.op("Elu", net.conv(y, inner, k, 1 if block else first_stride, group=inner))
            x = net.op("Add", net.conv(y, out, gain=0.4), x) if block else net.conv(y, out, gain=1.0)
    x = net.op("Elu", net.conv(x, net.width[x], group=net.width[x]))
    return net.op("Flatten", net.conv(x, 32), width=1024)


def f2(seed: int = 0, scale: Scale = PUBLISHED) -> onnx.ModelProto:
    """G1b, openpilot 0.8.9 (flowpilot's F2): one camera, EfficientNet-B2 with ELU, a GRU; 6609 outputs."""
    net = Net(seed, scale=scale)
    image = net.input("input_imgs", IMAGE)
    desire, traffic = net.input("desire", (1, 8)), net.input("traffic_convention", (1, 2))
    state = net.input("initial_state", (1, 512))
    vision = efficientnet(net, image, EFFICIENTNET_B2)

    frame = net.dense_relu(net.op("Elu", vision), scale.wide(1024))
    per_frame = [net.head(frame, hidden, out) for hidden, out in [(64, 32), (32, 32), (32, 12)]]

    x = net.dense_relu(net.op("Elu", net.concat(vision, desire, traffic)), scale.wide(1024))
    xr, xz, xn = net.split(net.dense(x, 1536), 3)
    hr, hz, hn = net.split(net.dense(state, 1536), 3)
    reset, keep = (net.op("Sigmoid", net.op("Add", a, b)) for a, b in [(xr, hr), (xz, hz)])
    new = net.op("Tanh", net.op("Add", xn, net.op("Mul", reset, hn)))
    state = net.op("Add", new, net.op("Mul", keep, net.op("Sub", state, new)))
    x = net.dense_relu(net.concat(state, x), scale.wide(1024))

    def lines(hiddens: Sequence[int]) -> str:
        halves = [net.reshape(net.head(x, hidden, 132), 1, 2, 66) for hidden in hiddens]
        return net.op("Flatten", net.concat(*halves, axis=2), width=132 * len(hiddens))

    return net.model(
        "f2",
        net.head(x, 256, 4955),
        lines([32] * 4),
        net.head(x, 16, 8),
        lines([16] * 2),
        net.head(x, 64, 255),
        net.head(x, 16, 3),
        net.head(x, 32, 8),
        *per_frame,
        state,
    )


def unit_length(net: Net, x: str) -> str:
    squares = net.op("ReduceSum", net.op("Pow", x, net.const(2)), net.ints(1))
    return net.op("Div", x, net.op("Clip", net.op("Sqrt", squares), net.const(1e-12)))


def f3(seed: int = 0, scale: Scale = PUBLISHED) -> onnx.ModelProto:
    """G2a, openpilot 0.9.0 (flowpilot's F3): two cameras, two EfficientNets, a feature history; 6108 outputs."""
    net = Net(seed, scale=scale)
    road, wide = net.input("input_imgs", IMAGE), net.input("big_input_imgs", IMAGE)
    desire, traffic = net.input("desire", (1, 100, 8)), net.input("traffic_convention", (1, 2))
    history = net.input("features_buffer", (1, 99, 128))
    vision = net.concat(efficientnet(net, road, EFFICIENTNET_B2), efficientnet(net, wide, EFFICIENTNET_B0))

    frame = net.trunk(vision, 4)
    per_frame = [net.head(frame, hidden, out) for hidden, out in [(64, 48), (32, 32), (32, 12), (32, 6)]]

    now = unit_length(net, net.dense(net.trunk(vision, 2), scale.wide(512)))
    past = net.op("Gather", history, net.ints(*range(94, 58, -5)), axis=1)
    intent = net.dense_relu(net.concat(net.reshape(desire, 1, 800), traffic), scale.wide(512))
    x = net.trunk(net.concat(now, net.reshape(past, 1, 1024), intent), 2)

    heads = [(256, 4955), (64, 528), (16, 8), (32, 264), (64, 102), (16, 3), (32, 8)]
    return net.model(
        "f3",
        *(net.head(x, hidden, out) for hidden, out in heads),
        *per_frame,
        net.head(x, 32, 12),
        net.dense_relu(now, 128),
        net.zeros(2),
    )
