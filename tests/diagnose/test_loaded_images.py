"""Modules as real programs load them: with addresses for code and data, jump tables, and functions loaded lazily."""

import io
import re
import struct
import subprocess
import threading
from pathlib import Path

import pytest
import real.instructions  # noqa: F401
import stage
import toolchain
from diagnosis import findings_of, staged
from elftools.elf.elffile import ELFFile
from stage.build import load
from stage.case import Launch, pack, words
from stage.core_writer import CoreWriter
from stage.gpus import GPUS
from stage.simulator.machine import Machine

from hangscope._read.core_layout import EXCEPTIONS
from hangscope._read.files import open_snapshot
from hangscope._sass import nvdisasm
from hangscope._sass.cubin import Cubin
from hangscope._sass.library import Library
from hangscope._sass.listing import parse_listing
from hangscope._sass.shared_cache import SharedCache

KERNELS = Path(__file__).parent.parent / "real" / "kernels"
FLAG, VALUES = 0x7F9C7D000000, 0x7F9C7F000000
CALLERS = [("padded-counters-wiped", 75), ("wide-counter-wiped", 90), ("cas-lock-abandoned", 120)]


def module_of(source, sm, *flags, device=0):
    return load(toolchain.cubin(KERNELS / source, sm, *flags), device)


def hung(module, sm, launch, memory, folder):
    machine = Machine(GPUS[sm], [module], [launch], memory | module.data, patience=30)
    assert machine.run()
    (folder / "core").write_bytes(CoreWriter(machine, has_memory=True).write())
    return open_snapshot(folder / "core")


@pytest.mark.parametrize(("sm", "flags"), [(75, ()), (90, ()), (120, ()), (80, ("-lineinfo",))])
def test_a_wait_on_a_device_variable_is_explained(sm, flags, tmp_path):
    module = module_of("device_global.cu", sm, *flags)
    (finding,) = findings_of(hung(module, sm, Launch("device_global", 6, 64, pack(4)), {}, tmp_path))
    assert finding["cause"] == "missing-arrival"
    assert {(wait["observed"], wait["expected"]) for wait in finding["waits"]} == {(4, 6)}
    assert all(int(wait["address"], 16) in module.data for wait in finding["waits"])


def test_a_wait_behind_a_jump_table_is_explained(tmp_path):
    module = module_of("jump_table.cu", 100)
    assert any("BRX" in text for text in module.code.values())
    launch = Launch("jump_table", 2, 256, pack(FLAG, VALUES, 41))
    (finding,) = findings_of(hung(module, 100, launch, {FLAG: words(40), VALUES: bytes(64)}, tmp_path))
    assert finding["cause"] == "external-wait"
    assert {(wait["address"], wait["observed"], wait["expected"]) for wait in finding["waits"]} == {(hex(FLAG), 40, 41)}


def test_a_jump_is_blind_only_where_its_targets_are_not_printed():
    path = toolchain.cubin(KERNELS / "jump_table.cu", 100)
    cubin = Cubin(bytes(load(path, 0).image))
    (from_image,) = parse_listing(nvdisasm.disassemble(cubin, cubin.every_section).splitlines())
    (from_cuobjdump,) = parse_listing(Path(f"{path}.sass").read_text().splitlines())
    assert not from_image.blind_jumps
    assert from_cuobjdump.blind_jumps


@pytest.mark.parametrize(("case", "sm"), CALLERS)
def test_loading_changes_neither_the_disassembly_nor_its_key(case, sm):
    path = stage.cubin(case, sm, "-G")
    compiled, *loaded = map(Cubin, (path.read_bytes(), bytes(load(path, 0).image), bytes(load(path, 1).image)))
    assert loaded[0].fingerprint(loaded[0].every_section) == loaded[1].fingerprint(loaded[1].every_section)
    symbols = ",".join(str(section.symbol) for section in compiled.every_section[:4])
    direct = subprocess.check_output([nvdisasm.executable(), "-c", "-gi", "-fun", symbols, path], text=True)
    ours = nvdisasm.disassemble(loaded[1], loaded[1].every_section[:4])
    assert "//## File" in direct
    assert re.sub(r"\.L_(x_)?\d+", "label", ours).split() == re.sub(r"\.L_(x_)?\d+", "label", direct).split()


def unpatched(image, original):
    """cuda-gdb gives a lazily loaded function its address, and does not apply its relocations."""
    image, pristine = bytearray(image), Cubin(original)
    for section in pristine.every_section:
        image[section.offset : section.offset + section.size] = pristine.code(section)
    return bytes(image)


def without_relocations(image, original):
    image, elf = bytearray(image), ELFFile(io.BytesIO(original))
    for index, section in enumerate(elf.iter_sections()):
        if section.name.startswith((".rel.text.", ".rela.text.")):
            struct.pack_into("<Q", image, elf["e_shoff"] + 64 * index + 32, 0)
    return bytes(image)


@pytest.mark.parametrize("change", [unpatched, without_relocations])
@pytest.mark.parametrize(("case", "sm"), CALLERS)
def test_calls_are_followed_however_the_relocations_were_left(case, sm, change):
    snapshot = staged(case, sm, "-G")
    module = snapshot.modules[0]
    changed = change(module.image, stage.cubin(case, sm, "-G").read_bytes())
    assert changed != module.image
    module.image = changed
    assert stage.mismatch(findings_of(snapshot), stage.answer(case, sm, "-G")) is None


@pytest.mark.parametrize("is_patched", [True, False])
@pytest.mark.parametrize("sm", [75, 90])
def test_each_process_has_its_own_values_for_the_symbols(sm, is_patched):
    for device in (0, 1):
        module = module_of("device_global.cu", sm, "-rdc=true", device=device)
        library = Library(cubin=Cubin(bytes(module.image) if is_patched else unpatched(module.image, module.cubin)))
        library.load([module.kernel("device_global").address])
        values = library.symbol_values
        found = {values[f"32@hi({name})"] << 32 | values[f"32@lo({name})"] for name in ("arrived", "expected")}
        assert found == set(module.data)


def test_functions_that_were_never_loaded_are_at_no_address():
    cubin = Cubin(open_snapshot(toolchain.ROOT / "sample_dumps/captured/host-flag.pipe.nvcudmp.xz").modules[0].image)
    assert sum(section.address == 0 for section in cubin.every_section) == 15
    assert cubin.section_at(0) is None
    assert "host_flag" in cubin.section_at(0x7F3D4F7AC200).name


def test_exceptions_are_named_as_cuda_gdb_names_them(tmp_path):
    class EveryException(CoreWriter):
        def lane_row(self, warp, lane):
            row = bytearray(super().lane_row(warp, lane))
            struct.pack_into("<I", row, 32, 4 + lane)
            return bytes(row)

    module = module_of("jump_table.cu", 100)
    machine = Machine(GPUS[100], [module], [Launch("jump_table", 1, 32, pack(FLAG, VALUES, 1))], {}, patience=1)
    machine.start_ctas(lambda grid, index: True)
    (tmp_path / "core").write_bytes(EveryException(machine, has_memory=True).write())
    commands = ["-ex", f"target cudacore {tmp_path / 'core'}", "-ex", "info cuda lanes"]
    table = subprocess.check_output([toolchain.cuda_gdb("13.2"), "-nx", "-batch", *commands], text=True, timeout=120)
    theirs = {4 + int(lane): name.strip() for lane, name in re.findall(r"active +0x\w+ +\((\d+),0,0\) (.*)", table)}
    known = {code: name for code, name in theirs.items() if "Unknown" not in name}
    assert set(known) >= set(range(17, 36))
    assert {code: EXCEPTIONS[code].replace("-", " ") for code in known} == known


def test_threads_that_ask_together_share_one_value():
    cache, made, results, together = SharedCache(2), [], [], threading.Barrier(8)

    def ask():
        together.wait()
        results.append(cache.get("key", lambda: made.append(1) or object()))

    threads = [threading.Thread(target=ask) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(made), len(results), len(set(results))) == (1, 8, 1)


def test_the_cache_forgets_the_oldest_value_and_every_failure():
    cache = SharedCache(5, len)
    assert [cache.get(key, lambda key=key: key) for key in ("aa", "bb", "aa", "cc")] == ["aa", "bb", "aa", "cc"]
    assert (cache.get("aa", lambda: "new"), cache.get("bb", lambda: "new")) == ("aa", "new")
    with pytest.raises(ZeroDivisionError):
        cache.get("failing", lambda: 1 / 0)
    assert cache.get("failing", lambda: "ok") == "ok"
