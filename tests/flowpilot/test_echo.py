import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from messaging import CAR_STATE, CarState, Publisher


@pytest.mark.parametrize("over_tcp", [False, True])
def test_echo_prints_that_many_json_lines(serving, cli, wait_until, base_address, over_tcp):
    assert not over_tcp or cli("keys").returncode == 0
    with (
        serving(base_address),
        Publisher(CAR_STATE) as publisher,
        ThreadPoolExecutor() as pool,
    ):
        echo = pool.submit(cli, "echo", "carState", "--count", 3, *(["--from", base_address] if over_tcp else []))
        wait_until(lambda: publisher.send(CarState(valid=True, vEgo=27.5)) or echo.done())
    lines = [json.loads(line) for line in echo.result().stdout.splitlines()]
    assert [(line["service"], line["valid"], line["vEgo"]) for line in lines] == [("carState", True, 27.5)] * 3


def test_an_unknown_service_is_one_line_with_the_choices(cli):
    result = cli("echo", "model")
    assert result.returncode == 1
    assert "modelV2" in result.stderr
    assert result.stderr.count("\n") == 1
