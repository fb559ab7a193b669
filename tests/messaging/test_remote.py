import shutil
import stat

import pytest

from messaging import (
    MODEL_V2,
    ROAD_CAMERA_STATE,
    FramePublisher,
    FrameReader,
    MessagingError,
    ModelV2,
    Publisher,
    Remote,
    ServeConfig,
    Subscriber,
    bridge,
)
from messaging.remote import create_keys


def test_beyond_loopback_needs_keys():
    with pytest.raises(MessagingError, match="flowpilot keys"):
        Remote("tcp://0.0.0.0:5600")


@pytest.mark.parametrize("address", ["", "udp://localhost:1", "tcp://localhost:x", "tcp://localhost:65535"])
def test_a_wrong_address_is_named(address):
    with pytest.raises(MessagingError, match="not an address"):
        Remote(address)


def test_missing_keys_are_named_and_never_mean_plain_text(tmp_path, base_address):
    with pytest.raises(MessagingError, match=r"server\.key_secret is missing"):
        bridge.Bridge(ServeConfig(address=base_address, keys=str(tmp_path)))


def test_secret_keys_are_private_and_never_replaced(tmp_path):
    create_keys(tmp_path)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*_secret")} == {0o600}
    with pytest.raises(MessagingError, match="already holds keys"):
        create_keys(tmp_path)


def test_pixels_travel_in_the_message(serving, base_address, numbered_frame, connect):
    with (
        serving(base_address),
        FramePublisher() as publisher,
        Subscriber(ROAD_CAMERA_STATE, remote=Remote(base_address)) as subscriber,
    ):
        ((_, state),) = connect(lambda: publisher.send(numbered_frame(5, 1928, 1208)), subscriber.poll)
        with pytest.raises(MessagingError, match="in use"):
            bridge.Bridge(ServeConfig(address=base_address))
    assert state.slot is None
    assert (FrameReader().read(state).pixels == 5).all()


def test_only_a_client_with_the_key_gets_anything(serving, tmp_path, base_address, connect):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    create_keys(ours)
    create_keys(theirs)
    shutil.copy(ours / "server.key", theirs)  # the server's public key is no secret
    with (
        serving(base_address, ours),
        Publisher(MODEL_V2) as publisher,
        Subscriber(MODEL_V2, remote=Remote(base_address)) as plain,
        Subscriber(MODEL_V2, remote=Remote(base_address, theirs)) as stranger,
        Subscriber(MODEL_V2, remote=Remote(base_address, ours)) as friend,
    ):
        for _ in range(5):
            assert connect(lambda: publisher.send(ModelV2(frameId=4)), friend.poll)[0][1].frameId == 4
        assert plain.poll(0) == stranger.poll(0) == []
