class CameraError(Exception):
    """A problem with a camera, a video or their settings; the message is one line."""


class CameraUnavailable(CameraError):
    """A problem that may pass, so the camera is opened again."""
