"""On hardware a loaded image keeps its relocations, which the stager drops and nvdisasm refuses."""

import struct

import pytest
import stage
from diagnosis import findings_of, staged

from hangscope._sass.cubin import Cubin


def restore_relocations(snapshot, original, *, unapplied):
    module, pristine = snapshot.modules[0], Cubin(original)
    image = bytearray(module.image)
    (table,) = struct.unpack_from("<Q", original, 0x28)
    (count,) = struct.unpack_from("<H", original, 0x3C)
    for size in range(table + 32, table + 64 * count, 64):
        image[size : size + 8] = original[size : size + 8]
    for section in pristine.every_section if unapplied else ():
        image[section.offset : section.offset + section.size] = pristine.code(section)
    assert image != module.image
    module.image = bytes(image)


@pytest.mark.parametrize("unapplied", [False, True])
@pytest.mark.parametrize(
    ("case", "sm"), [("padded-counters-wiped", 75), ("wide-counter-wiped", 90), ("cas-lock-abandoned", 120)]
)
def test_code_that_calls_functions_is_read_from_a_loaded_image(case, sm, unapplied):
    snapshot = staged(case, sm, "-G")
    restore_relocations(snapshot, stage.cubin(case, sm, "-G").read_bytes(), unapplied=unapplied)
    assert stage.mismatch(findings_of(snapshot), stage.answer(case, sm, "-G")) is None
