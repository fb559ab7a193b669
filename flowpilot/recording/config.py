"""The [record] table of the settings."""

from typing import Annotated

import msgspec


class RecordConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    directory: Annotated[str, msgspec.Meta(min_length=1)] | None = None  # None records nothing
    quota_gb: Annotated[float, msgspec.Meta(gt=0)] = 10.0
    drop_oldest: bool = False  # at the quota, delete the oldest segments rather than stop
    crf: Annotated[int, msgspec.Meta(ge=0, le=51)] = 20  # x264's quality: 0 is lossless, and higher is smaller
