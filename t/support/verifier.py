"""Runs ninepin-verify, and makes its data a second time from what its manual says."""
import json
import struct

from processes import program, run, tool

ENGINES = ["psync", "sync", "pvsync", "pvsync2", "libaio", "io_uring", "posixaio"]
SECTOR = 512
MASK32, MASK64 = (1 << 32) - 1, (1 << 64) - 1
GOLDEN = 0x9e3779b97f4a7c15
MAGIC = b"NPV\x01"


def command(*words):
    return [program("ninepin-verify"), *(str(word) for word in words)]


def verify(*words, status=0, **options):
    """The JSON report, with what went to standard error as "log"."""
    result = run(*command("--output-format=json", *words), status=status, **options)
    report = json.loads(result.stdout)
    assert report["exit_status"] == result.returncode
    return {**report, "log": result.stderr}


def refusal(*words, status=2, **options):
    """The one line of a run that does not start."""
    result = run(*command(*words), status=status, **options)
    assert result.stdout == "" and result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def mpirun(scratch, *words, status=0):
    """Three ranks on this host. MPICH's launcher listens on every address, so it gets a network
    of its own."""
    return run("unshare", "--net", "sh", "-c", '"$0" link set lo up && exec "$@"', tool("ip"),
               tool("mpirun.mpich"), "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost",
               "127.0.0.1", "-n", "3", *command("--output-format=json", "--output=report", *words),
               status=status, cwd=scratch)


def errors(report):
    return [error for job in report["jobs"] for error in job["verify"]["errors"]]


def damage(report):
    return [(error["offset"], error["length"], error["kind"]) for error in errors(report)]


def total(report, part, field):
    return sum(job[part][field] for job in report["jobs"])


def checked(report):
    return total(report, "verify", "checked_bytes")


def read_back(report):
    """The bytes that mixed jobs read only to check them."""
    return sum(job["verify"]["read_back"]["io_bytes"] for job in report["jobs"])


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset, bits=1):
    with open(path, "rb") as file:
        file.seek(offset)
        patch(path, offset, bytes([file.read(1)[0] ^ bits]))


def crc32c(data):
    crc = MASK32
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82f63b78 if crc & 1 else 0)
    return crc ^ MASK32


def mix(seed, index):
    value = seed + (index + 1) * GOLDEN & MASK64
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9 & MASK64
    value = (value ^ value >> 27) * 0x94d049bb133111eb & MASK64
    return value ^ value >> 31


TABLE = [mix(0, index) for index in range(2048 + 128)]


def stamp_word(data, offset, index):
    words = struct.unpack_from("<6Q", data, offset)
    return words[index - 1] if data.startswith(MAGIC, offset) else \
        words[index] ^ mix(words[1], index)


def run_of(data):
    return stamp_word(data, 0, 2)


def generation_of(data, offset=0):
    return stamp_word(data, offset, 5)


def identity(path, run_number):
    """The CRCs of the path and of the name, and the writer."""
    whole, name = crc32c(str(path).encode()), crc32c(str(path).rpartition("/")[2].encode())
    return whole, name, whole ^ (run_number * GOLDEN & MASK64) >> 32


def interval(path, run_number, offset, generation, length=4096):
    """What a run writes at an offset in format 2."""
    whole, name, writer = identity(path, run_number)
    starts = range(0, max(1, length - SECTOR + 1), SECTOR)
    data = b""
    for at, end in zip(starts, [*starts[1:], length]):
        fields = [name << 32 | writer] if at else [run_number, name << 32 | whole]
        seal = mix(mix(fields[0] if at else mix(mix(*fields), length), offset + at), generation)
        words = [seal] if at else [length << 32 | 0x0256504e, seal]
        for field in *fields, offset + at, generation:
            words.append(field ^ mix(seal, len(words)))
        words += [TABLE[(seal >> 53) + index] ^ seal for index in range(len(words), 128)]
        data += struct.pack("<128Q", *words)[:end - at]
    return data


def patterned_interval(path, run_number, offset, generation, pattern):
    """The same in format 1. `pattern` is one interval long."""
    whole, name, writer = identity(path, run_number)
    stamp = MAGIC + struct.pack("<IQIIQQI", len(pattern), run_number, whole, name, offset,
                                generation, crc32c(pattern))
    data = bytearray(pattern)
    data[:48] = stamp + struct.pack("<I", crc32c(stamp))
    factors = 0x9e3779b1, 0x85ebca77, 0xc2b2ae3d, 0x27d4eb2f, 0x165667b1
    for at in range(SECTOR, len(pattern) - SECTOR + 1, SECTOR):
        tag = struct.pack("<QIII", offset + at, writer, name, generation & MASK32)
        check = 0x0156504e + sum(a * b for a, b in zip(struct.unpack("<5I", tag), factors))
        data[at:at + 24] = tag + struct.pack("<I", check & MASK32)
    return bytes(data)


def ranges(state):
    """The lines of a state file that describe ranges, as tuples."""
    lines = [line.split() for line in state.read_text().splitlines()] if state.exists() else []
    return [(kind, *map(int, rest)) for kind, *rest in lines if kind in ("range", "unknown")]


def moved(report):
    """Each job's name, and the bytes that it read and wrote. It also takes fio's report."""
    return [(job["jobname"], job["read"]["io_bytes"], job["write"]["io_bytes"])
            for job in report["jobs"]]


def trace(path):
    """The I/O in a write_iolog, as (microseconds, file, action, offset, length)."""
    lines = [line.split() for line in path.read_text().splitlines()[1:]]
    return [(int(words[0]), *words[1:3], *map(int, words[3:]))
            for words in lines if len(words) == 5]
