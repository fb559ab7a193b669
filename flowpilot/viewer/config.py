"""The [viewer] table of the settings."""

from typing import Annotated

import msgspec


class ViewerConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    enabled: bool = True
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] = 8720

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.port}/"
