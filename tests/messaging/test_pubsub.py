import gc
import math
import random
import socket
import stat
import subprocess
import sys
import time
from types import SimpleNamespace

import msgpack
import pytest
import zmq

from messaging import (
    CAR_STATE,
    MODEL_V2,
    SERVICES,
    XYZT,
    CarState,
    MessagingError,
    ModelV2,
    Publisher,
    Stream,
    Subscriber,
    as_map,
    custom_services,
    remove_stale_files,
    warm_up,
)
from messaging.remote import MAX_IMAGE_MESSAGE_BYTES
from messaging.runtime import socket_path


@pytest.fixture
def raw_publisher():
    """modelV2's socket in the hands of someone else's program."""
    with zmq.Context() as context, context.socket(zmq.PUB) as publisher:
        publisher.linger = 0
        publisher.bind(f"ipc://{socket_path(MODEL_V2)}")
        yield publisher


def test_messages_are_invalid_until_proven_and_have_their_own_ports():
    assert not any(service.type().valid for service in SERVICES.values())
    assert len({service.port_offset for service in SERVICES.values()}) == len(SERVICES)


def test_zmq_and_msgpack_alone_read_a_message(runtime_dir, connect):
    message = ModelV2(valid=True, laneLines=[XYZT(), XYZT(y=[-1.5])])
    with Publisher(MODEL_V2) as publisher, zmq.Context() as context, context.socket(zmq.SUB) as reader:
        reader.subscribe(b"")
        reader.connect(f"ipc://{runtime_dir}/modelV2")
        (payload,) = connect(
            lambda: publisher.send(message), lambda s: reader.poll(s * 1e3) and reader.recv_multipart()
        )
    plain = msgpack.unpackb(payload)
    assert plain["valid"] is True
    assert plain["laneLines"][1]["y"] == [-1.5]
    assert 0 < plain["logMonoTime"] <= time.monotonic_ns()


def test_a_custom_topic_is_any_map_that_json_can_hold():
    (gap,) = custom_services({"gap": 20})
    stream = Stream(gap)
    sent = {"logMonoTime": 5e12, "valid": True, "gap": [1.5, {"unit": "s"}]}
    assert as_map(stream.accept(msgpack.packb(sent))) == sent
    assert as_map(stream.accept(msgpack.packb({"logMonoTime": "now"}))) == {"logMonoTime": 0, "valid": False}
    for bad in ([1], {1: 2}, {"a": {None: 1}}, {"a": msgpack.ExtType(1, b"x")}):
        assert stream.accept(msgpack.packb(bad)) is None


@pytest.mark.parametrize("rates", [{"../gap": 1}, {"": 1}, {"modelV2": 20}, {"gap": 0}, {"gap": float("nan")}])
def test_a_custom_topic_needs_a_free_name_and_a_rate(rates):
    with pytest.raises(MessagingError):
        custom_services(rates)


def test_one_subscriber_waits_on_several_services_that_start_later(connect):
    with Subscriber(MODEL_V2, "carState") as subscriber:
        assert subscriber.poll(0.01) == []
        assert not subscriber[CAR_STATE].alive
        with Publisher(CAR_STATE) as publisher:
            news = connect(lambda: publisher.send(CarState(valid=True, vEgo=3.0)), subscriber.poll)
        assert [(service, message.vEgo) for service, message in news] == [(CAR_STATE, 3.0)]
        assert subscriber[MODEL_V2].message is None


def test_alive_rate_and_valid_are_separate_checks(monkeypatch):
    now = 100.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    monkeypatch.setattr(time, "monotonic_ns", lambda: int(now * 1e9))
    stream = Stream(MODEL_V2)

    def feed(rate, valid):
        nonlocal now
        for _ in range(50):
            now += 1 / rate
            stream.accept(msgpack.packb({"logMonoTime": int(now * 1e9), "valid": valid}))
        return stream.alive, stream.at_rate, stream.valid, stream.healthy

    assert feed(20, True) == (True, True, True, True)
    assert feed(20, False) == (True, True, False, False)
    assert feed(10, True) == (True, False, True, False)
    now += 0.6
    assert (stream.alive, stream.at_rate, stream.valid) == (False, False, False)
    stream.accept(msgpack.packb({"logMonoTime": int((now - 5) * 1e9), "valid": True}))
    assert not stream.valid, "a message that sat in a queue does not revive the service"


@pytest.mark.parametrize("fps", [20, 25, 30, 50, 60])
def test_a_message_is_due_when_the_cameras_uneven_pattern_says(fps, monkeypatch):
    monkeypatch.setattr(time, "monotonic_ns", lambda: 2**62)
    stream = Stream(MODEL_V2)
    for tick in range(20):
        sent = 100 + (tick * fps // 20) / fps
        assert stream.due == pytest.approx(sent if tick >= 4 else math.inf)
        stream.accept(msgpack.packb({"logMonoTime": round(sent * 1e9)}))


def test_a_waiting_reader_warms_up_once_for_each_message_and_loses_none(connect, wait_until):
    rehearsals = []
    with Publisher(MODEL_V2) as publisher, Subscriber(MODEL_V2, conflate=False) as subscriber:
        connect(lambda: publisher.send(ModelV2()), subscriber.poll)
        for number in range(1, 7):
            if number == 5:
                subscriber.anticipate(MODEL_V2, lambda: rehearsals.append(subscriber[MODEL_V2].message.frameId))
            publisher.send(ModelV2(frameId=number))
            assert [message.frameId for _, message in subscriber.poll(30)] == [number]
            if number >= 5:
                wait_until(lambda number=number: subscriber.poll(0.05) or number in rehearsals)
                assert subscriber.poll(0.05) == []
    assert rehearsals == [5, 6]


@pytest.mark.parametrize(("lateness", "watches"), [(0, True), (0.002, False)])
def test_only_a_punctual_stream_is_watched_for_and_only_briefly(lateness, watches, monkeypatch):
    monkeypatch.setattr(warm_up, "HAS_SPARE_CORES", True)
    monkeypatch.setattr(time, "monotonic", lambda: now)
    monkeypatch.setattr(time, "monotonic_ns", lambda: 2**62)
    stream = Stream(MODEL_V2)
    warming = warm_up.WarmUp(SimpleNamespace(resubscribe=lambda: None), stream, lambda: None)
    for tick in range(6):
        stream.accept(msgpack.packb({"logMonoTime": round((100 + tick / 20 + lateness * (tick == 5)) * 1e9)}))
        if (now := warming.due) < math.inf:
            assert not warming.is_imminent(now)
            warming.run()
    assert warming.is_imminent(now) == watches
    assert not warming.is_imminent(now + 0.0031)


def test_a_watching_reader_keeps_its_timeout_and_hears_other_services(connect, monkeypatch):
    monkeypatch.setattr(warm_up.WarmUp, "is_imminent", lambda self, now: True)
    with Publisher(CAR_STATE) as publisher, Subscriber(MODEL_V2, CAR_STATE) as subscriber:
        assert subscriber.poll(0.01) == []
        assert connect(lambda: publisher.send(CarState(vEgo=3)), subscriber.poll)[0][1].vEgo == 3


def test_three_readers_each_get_the_newest_and_a_logger_gets_all(connect, wait_until):
    with Publisher(MODEL_V2) as publisher, Subscriber(MODEL_V2, conflate=False) as logger:
        readers = [Subscriber(MODEL_V2) for _ in range(3)]
        for reader in (*readers, logger):
            connect(lambda: publisher.send(ModelV2()), reader.poll)
        for number in range(1, 41):
            publisher.send(ModelV2(frameId=number))
        logged = []
        wait_until(lambda: logged.extend(message.frameId for _, message in logger.poll(1)) or 40 in logged)
        assert logged == list(range(1, 41))
        for reader in readers:
            with reader:
                while reader[MODEL_V2].message.frameId != 40:
                    assert len(reader.poll(0.01)) <= 1


def test_a_forgotten_subscriber_is_closed_before_the_collector_can_close_its_monitor_alone():
    """That would block ZeroMQ's I/O thread, and every socket of the process with it."""
    forgotten = Subscriber(MODEL_V2)
    (held,) = (link.socket for link in forgotten._links)
    forgotten.cycle = forgotten
    del forgotten
    gc.collect()
    assert held.closed


def test_a_stalled_reader_holds_up_nobody(connect):
    big = ModelV2(position=XYZT(x=[0.5] * 1000))
    with Publisher(MODEL_V2) as publisher, Subscriber(MODEL_V2) as stalled:
        connect(lambda: publisher.send(big), stalled.poll)
        for _ in range(5000):  # several times what all the queues hold
            publisher.send(big)
        with Subscriber(MODEL_V2) as other:
            assert connect(lambda: publisher.send(ModelV2(frameId=7)), other.poll)[0][1].frameId == 7


def test_malformed_and_oversized_messages_are_dropped_and_counted(raw_publisher, connect, wait_until):
    good = msgpack.packb({"valid": True, "frameId": 1, "fromALaterRelease": [1]})
    rng = random.Random(0)
    bad = [
        b"",
        b'{"valid": true}',
        good[:-1],
        msgpack.packb([1, 2]),
        msgpack.packb({"valid": "yes"}),
        msgpack.packb({"valid": True, "model": "x" * 1_000_000}),
        b"\x81\xa5model\xa1\xff",
        b"\x81\xa1x" + b"\x91" * 100_000,
        b"\x81\xa9laneLines\xdd\xff\xff\xff\xff",
        *(rng.randbytes(50) for _ in range(50)),
    ]
    with Subscriber(MODEL_V2, conflate=False) as subscriber:
        connect(lambda: raw_publisher.send(good), subscriber.poll)
        for payload in bad:
            raw_publisher.send(payload)
        raw_publisher.send_multipart([b"topic", msgpack.packb({"frameId": 2})])
        seen = []
        wait_until(lambda: seen.extend(message.frameId for _, message in subscriber.poll(1)) or 2 in seen)
        assert set(seen) <= {1, 2}
        assert subscriber[MODEL_V2].malformed == len(bad) + 1


def test_the_stream_resumes_after_a_message_too_large_to_hold(raw_publisher, connect, wait_until):
    with Subscriber(MODEL_V2) as subscriber:
        connect(lambda: raw_publisher.send(msgpack.packb({})), subscriber.poll)
        raw_publisher.send(bytes(MAX_IMAGE_MESSAGE_BYTES + 1))
        wait_until(lambda: raw_publisher.send(msgpack.packb({"frameId": 2})) or subscriber.poll(0.02))
        assert subscriber[MODEL_V2].message.frameId == 2
        assert subscriber[MODEL_V2].malformed == 1


def test_the_stream_resumes_after_garbage_in_place_of_zeromq(connect):
    with Subscriber(MODEL_V2) as subscriber:
        with socket.socket(socket.AF_UNIX) as impostor:
            impostor.bind(str(socket_path(MODEL_V2)))
            impostor.listen()
            with impostor.accept()[0] as peer:
                peer.sendall(b"\xff" + bytes(8) + b"\x7f\x03" + random.Random(0).randbytes(500))
                assert subscriber.poll(0.1) == []
        with Publisher(MODEL_V2) as publisher:
            assert connect(lambda: publisher.send(ModelV2(frameId=3)), subscriber.poll)[0][1].frameId == 3


def test_a_second_publisher_is_refused_but_a_killed_one_is_replaced(runtime_dir, connect):
    script = "import messaging as m; p = m.Publisher(m.MODEL_V2); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        with pytest.raises(MessagingError, match="already publishes modelV2"):
            Publisher(MODEL_V2)
        remove_stale_files()
        first.kill()
    assert (runtime_dir / "modelV2").exists()
    with Subscriber(MODEL_V2) as subscriber, Publisher(MODEL_V2) as second:
        assert connect(lambda: second.send(ModelV2()), subscriber.poll)
    assert list(runtime_dir.iterdir()) == []


def test_the_runtime_folder_is_made_private(runtime_dir):
    runtime_dir.mkdir(mode=0o755)
    Publisher(MODEL_V2).close()
    assert stat.S_IMODE(runtime_dir.stat().st_mode) == 0o700


def test_an_unusable_runtime_folder_is_named(runtime_dir, monkeypatch):
    runtime_dir.mkdir()
    runtime_dir.chmod(0o1777)
    with pytest.raises(MessagingError, match="not yours alone"):
        Publisher(MODEL_V2)
    monkeypatch.setenv("FLOWPILOT_RUNTIME_DIR", str(runtime_dir / ("x" * 120)))
    with pytest.raises(MessagingError, match="too long"):
        Subscriber(MODEL_V2)
