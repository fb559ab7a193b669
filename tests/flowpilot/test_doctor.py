import re
from pathlib import Path

import pytest

from flowpilot import FlowpilotError, android, doctor
from flowpilot.manager import launch
from flowpilot.manager.daemons import find_daemon
from flowpilot.settings import load_settings
from modeld.models.model import load_model
from tests.camerad.conftest import phone  # noqa: F401 (a fixture)

POCL = next(Path("/usr/lib").glob("*/libpocl.so.2"), None)
needs_pocl = pytest.mark.skipif(POCL is None, reason="needs Debian's pocl-opencl-icd")


@pytest.fixture
def no_driver(monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_no_driver_and_a_5_fps_camera(cli, no_driver, phone):  # noqa: F811
    result = cli("doctor", "--source", phone(rate=5, timestamps=True).url)
    assert result.returncode == 1
    assert re.search(r"FAIL +camera .* 5 fps.*\n +remedy: .*--size", result.stdout)
    assert re.search(r"FAIL +lens .*\n +remedy: .*flowpilot lens", result.stdout)
    assert re.search(r"note +opencl.* no OpenCL driver.*\n +remedy: .*pocl-opencl-icd", result.stdout)
    assert re.search(r"speed .* ms a frame on cpu", result.stdout)


@needs_pocl
def test_a_driver_that_fails_every_build(monkeypatch, tmp_path):
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-Dvoid=broken")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(POCL))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    *_, finding = doctor.check_backends(load_model("starter"), load_settings(model={"backend": "opencl"}))
    assert finding.verdict == "FAIL" and "cannot build" in finding.text
    assert "driver is broken" in finding.remedy


@needs_pocl
def test_on_android_libraries_are_tried_in_turn_and_only_modeld_gets_the_one_that_works(
    no_driver, monkeypatch, tmp_path
):
    (tmp_path / "libOpenCL.so").write_text("not a library")
    (tmp_path / "libGLES_mali.so").symlink_to(POCL)
    monkeypatch.setenv("ANDROID_ROOT", "/system")
    monkeypatch.setattr(android, "VENDOR_FOLDERS", [tmp_path])

    assert launch.environment(find_daemon("modeld"), load_settings())["OCL_ICD_VENDORS"] == str(POCL.resolve())
    assert launch.environment(find_daemon("camerad"), load_settings())["OCL_ICD_VENDORS"] == str(tmp_path)
    monkeypatch.setattr(android, "PROBE", "raise SystemExit('the search should be remembered')")
    driver = android.find_driver()
    assert driver.environment and all("PLATFORM_NOT_FOUND" in failure for failure in driver.failures)
    assert "libOpenCL.so" in driver.failures[0]


def test_a_missing_override_is_named(tmp_path):
    with pytest.raises(FlowpilotError, match=r"opencl\.library"):
        android.find_driver(str(tmp_path / "gone.so"))
