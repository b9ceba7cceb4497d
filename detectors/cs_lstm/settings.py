from typing import Annotated, Any, ClassVar

import msgspec

# Samples that each channel keeps: the longest window, and a little over the longest cycle that is found from the data.
RETAINED = 768
MAX_BLOCK = 128


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"window": 240, "block": 48, "seasonal_width": 256, "context_width": 64},
    }
    SCORING: ClassVar[tuple[str, ...]] = ()
    TINY: ClassVar[dict[str, Any]] = {"seasonal_width": 8, "context_width": 8}

    window: Annotated[int, msgspec.Meta(ge=4, le=RETAINED)] = 64  # samples that the seasonal branch reads
    block: Annotated[int, msgspec.Meta(ge=4, le=MAX_BLOCK)] = 16  # in steps of this many, to forecast as many
    context: Annotated[int, msgspec.Meta(ge=4, le=128)] = 16  # samples that the contextual branch reads at each step
    seasonal_width: Annotated[int, msgspec.Meta(ge=4, le=512, multiple_of=4)] = 16
    context_width: Annotated[int, msgspec.Meta(ge=4, le=512, multiple_of=4)] = 16
    fft: bool = True
    denoise: bool = True

    def __post_init__(self) -> None:
        if self.window % self.block:
            raise ValueError("window must be a multiple of block")
