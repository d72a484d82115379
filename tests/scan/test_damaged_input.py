"""Any input ends in a result or a one-line error. CPU time and memory are capped, so a runaway fails the test."""

import random
import re
import resource
import struct
import subprocess

import lz4.block
import pytest
import toolchain
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from hangscope._errors import HangscopeError
from hangscope._sass import nvdisasm
from hangscope._sass.access import MEMORY_OPCODES
from hangscope._sass.cubin import Cubin
from hangscope._sass.names import demangle
from hangscope._sass.semantics import HANDLERS
from hangscope._scan import fatbin
from hangscope._scan.images import images_in_file, reader
from hangscope._scan.model import Filters, Image, Job
from hangscope._scan.worker import do_job

SOURCE = toolchain.ROOT / "tests/scan/program.cu"
OPCODES = sorted({*HANDLERS, *MEMORY_OPCODES, "BRA", "BRX", "CALL", "RET", "EXIT", "BPT", "FROB"})
MODIFIERS = [
    "64", "128", "E", "X", "EX", "HI", "WIDE", "U32", "U8", "S16", "STRONG", "CAS", "EXCH", "ADD", "AND", "NE",
    "LT", "RED", "IDX", "PHASECHK", "TRAP", "REL", "ABS", "DIV", "B1", "RP",
]  # fmt: skip
OPERANDS = [
    "R0", "R1", "R2", "R4", "RZ", "UR4", "P0", "!P1", "PT", "PR", "UP0", "0x0", "0x1", "0x20", "0x40", "-0x1",
    "0xc0", "0xffffffffffffffff", "1e+99", "-R2", "~R4", "|R2|", "-", "[R2.64]", "[R1+0x8]", "[]",
    "desc[UR4][R2.64+-0x4]", "c[0x0][0x28]", "c[0x0][R2+0x160]", "c[0x0][]", "SR_TID.X", "SR_CLOCKLO", "`(nowhere)",
    "32@lo(x)", "R999",
]  # fmt: skip
POLL = ["LDG.E.STRONG.GPU R0, [R2.64]", "ISETP.NE.AND P0, PT, R0, R4, PT", "@P0 BRA 0x0"]
NUMBERS = (0, 1, 63, 0xFFFF, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1)


def numbered(statements):
    return "".join(f" /*{16 * index:04x}*/ {statement} ;\n" for index, statement in enumerate(statements))


def scan_text(path, text):
    path.write_text(text, errors="replace")
    outcome = do_job(Job(Image(path, "text", "text")), Filters())
    assert outcome.functions or outcome.skipped
    assert not any(re.search("time limit|matcher failed", item["reason"]) for item in outcome.skipped)
    return outcome


def random_statement(generator):
    name = ".".join([generator.choice(OPCODES), *generator.sample(MODIFIERS, generator.randrange(4))])
    operands = ", ".join(generator.choices(OPERANDS, k=generator.randrange(7)))
    return f"{generator.choice(['', '', '@P0', '@!P1'])} {name} {operands}".strip()


def damaged(data, generator, fields):
    data = bytearray(data)
    for _ in range(generator.randrange(1, 4)):
        size = generator.choice((1, 2, 4, 8))
        at = generator.choice(fields) // size * size
        data[at : at + size] = (generator.choice(NUMBERS) % 256**size).to_bytes(size, "little")
    return bytes(data[: generator.randrange(len(data))] if generator.random() < 0.2 else data)


def fat_binary(payload, flags, size, count=1):
    entry = struct.pack("<HHIQI8xI8xQ8xQ", 2, 0x101, 64, len(payload), len(payload), 80, flags, size) + payload
    return fatbin.MAGIC + struct.pack("<HHQ", 1, 16, count * len(entry)) + count * entry


def scan_within_limits(path):
    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    result = toolchain.hangscope("scan", path, preexec_fn=limit)
    assert "Traceback" not in result.stderr
    assert "killed" not in result.stderr
    assert (result.returncode, result.stderr.count("\n")) in ((0, 0), (1, 1)), result.stderr
    return result


def test_nonsense_around_a_poll(tmp_path):
    generator, found = random.Random(1), 0
    for _ in range(1500):
        statements = list(POLL)
        for _ in range(generator.randrange(1, 6)):
            statements.insert(generator.randrange(len(statements) + 1), random_statement(generator))
        found += any(function.spin_loops for function in scan_text(tmp_path / "text", numbered(statements)).functions)
    assert found > 300


def test_real_listing_with_lines_changed(tmp_path):
    generator = random.Random(2)
    cubin = toolchain.cubin(toolchain.ROOT / "tests/sass/spellings.cu", 90, "-O3")
    functions = re.split(r"\n(?=\.text\.)", subprocess.check_output([nvdisasm.executable(), "-c", cubin], text=True))[
        1:
    ]
    for _ in range(500):
        lines = generator.choice(functions).splitlines()
        for at in generator.sample(range(len(lines)), 3):
            other = generator.choice(lines)
            lines[at] = generator.choice([other, lines[at][:17] + other[17:], lines[at][: generator.randrange(70)], ""])
        scan_text(tmp_path / "text", "\n".join(lines))


@given(st.lists(st.one_of(st.text(), st.sampled_from(["/*0010*/ ", "+16 ", "<f+0>: ", "\n", *POLL, *OPERANDS]))))
def test_any_text(tmp_path_factory, pieces):
    scan_text(tmp_path_factory.getbasetemp() / "text", "".join(pieces))


def test_an_unknown_opcode_is_named_and_hides_no_wait(tmp_path):
    statements = ["FROB.64 R2, R8", *POLL[:2], "@P0 BRA 0x10", "EXIT"]
    [loop] = scan_text(tmp_path / "text", numbered(statements)).functions[0].spin_loops
    assert (loop["offset"], loop["unresolved"]) == (16, ["result of FROB"])


@pytest.mark.parametrize("flags", [("-cubin",), ("-fatbin", "-Xfatbin=-compress-all"), ("-c",), ("-lib",)])
def test_headers_that_lie(flags, tmp_path):
    data, generator, path = toolchain.nvcc(SOURCE, "-arch=sm_80", *flags).read_bytes(), random.Random(3), tmp_path / "f"
    start = max(0, data.find(fatbin.MAGIC))
    fields = [*range(128), *range(start, start + 128), *range(max(0, len(data) - 1500), len(data), 4)]
    read_whole = 0
    for _ in range(400):
        path.write_bytes(damaged(data, generator, fields))
        for image in images_in_file(path, "f", may_be_text=False):
            if isinstance(image, Image):
                try:
                    with reader(path) as read:
                        cubin = Cubin(fatbin.unpack(read, image.entry))
                    assert cubin.target and cubin.fingerprint(cubin.every_section)
                    assert all(
                        set(cubin.referred_to_by(found)) <= set(cubin.every_section) for found in cubin.every_section
                    )
                    read_whole += len(cubin.sections) == 3
                except HangscopeError as error:
                    assert "\n" not in str(error)
    assert 0 < read_whole < 400


def test_damaged_cubins_through_nvdisasm(tmp_path):
    data, generator = toolchain.cubin(SOURCE, 80, "-lineinfo").read_bytes(), random.Random(4)
    for number in range(8):
        (tmp_path / f"{number}.cubin").write_bytes(damaged(data, generator, range(len(data))))
    document = toolchain.hangscope_json("scan", tmp_path)
    assert len({item["source"] for item in document["spin_loops"] + document["skipped"]}) == 8


def zeros_as_zstd(mebibytes):
    compressor = zstandard.ZstdCompressor(level=1).compressobj()
    return b"".join([*(compressor.compress(bytes(2**20)) for _ in range(mebibytes)), compressor.flush()])


def calls_that_double(depth):
    bodies = [[f"CALL.ABS.NOINC `(f{level + 1})"] * 2 + ["RET.ABS.NODEC R20 0x0"] for level in range(depth)]
    return "".join(f".text.f{level}:\n{numbered(body)}" for level, body in enumerate([*bodies, [*POLL, "RET R20"]]))


BOMBS = {
    "zstd that lies": lambda: fat_binary(zeros_as_zstd(1100), 0x8000, 1000),
    "zstd too large": lambda: fat_binary(zeros_as_zstd(1), 0x8000, 1200 * 2**20),
    "zstd many times": lambda: fat_binary(zeros_as_zstd(390), 0x8000, 390 * 2**20, count=50),
    "lz4 that lies": lambda: fat_binary(lz4.block.compress(bytes(999), store_size=False), 0x2000, 390 * 2**20),
    "empty images": lambda: fat_binary(b"", 0, 0, count=3000),
    "one long line": lambda: b"/*0000*/ MOV " + b"[<(" * 300_000,
    "calls that double": lambda: calls_that_double(40).encode(),
    "nested loops": lambda: numbered(
        [*POLL[:2] * 1000, *(f"@P0 BRA {32 * n:#x}" for n in reversed(range(1000)))]
    ).encode(),
}


@pytest.mark.parametrize("name", BOMBS)
def test_bombs(name, tmp_path):
    (tmp_path / "bomb").write_bytes(BOMBS[name]())
    scan_within_limits(tmp_path / "bomb")


def test_demangling():
    doubling = "_Z1f1AIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    assert demangle(doubling) == doubling
    assert demangle("_Z1fPi" + "S_" * 9) == f"f({', '.join(['int*'] * 10)})"
    assert demangle("_ZN3lib6KernelI" + "i" * 2000 + "EEvv") == "lib::Kernel<...>"
    assert [demangle(text) for text in ("_Z", "_Z3f\0o", "plain", "\ud800")] == ["_Z", "_Z3f\0o", "plain", "\ud800"]
