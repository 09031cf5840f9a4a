"""Made-up fatbins, libraries, layers and images."""

import gzip
import hashlib
import io
import json
import struct
import tarfile
from pathlib import Path

import zstandard

SAMPLES = Path(__file__).with_name("samples")
COMPRESS = {"": bytes, "gzip": gzip.compress, "zstd": zstandard.compress}


def entry(target, kind=None, payload=8):
    """'80' is machine code, and 'ptx80' or 'ptx80@8.5' is PTX."""
    name, _, isa = target.removeprefix("ptx").partition("@")
    kind = kind or (1 if target.startswith("ptx") else 2)
    major, minor = map(int, (isa or ("7.0" if kind == 1 else "1.7")).split("."))
    flags = {"a": 0x100000, "f": 0x200000}.get(name[-1], 0)
    fields = (kind, 0x101, 64, payload, 0, 0, minor, major, int(name.rstrip("af")), 0, 0, flags)
    return struct.pack("<HHIQIIHHIIIQ16x", *fields) + bytes(payload)


def kernels(targets, *names):
    """A fatbin whose cubins have these kernels, and no others."""
    cubin = b"\x7fELF".ljust(64, b"\0") + b"".join(b"\0.text." + name.encode() for name in names)
    cubin = cubin.ljust(len(cubin) // 8 * 8 + 8, b"\0")
    return fatbin(*(entry(t, payload=len(cubin))[:64] + cubin for t in targets.split()))


def fatbin(*entries):
    body = b"".join(entry(each) if isinstance(each, str) else each for each in entries)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def library(*fatbins, needs=(), soname=None, outside=b"", machine=62, exports=(), imports=()):
    """A 64-bit ELF file. Each fatbin is bytes, or its targets with spaces between."""
    code = b"".join(fatbin(*each.split()) if isinstance(each, str) else each for each in fatbins)
    strings, tags, symbols = b"\0", b"", b""
    for tag, name in [*((1, name) for name in needs), *([(14, soname)] if soname else [])]:
        tags += struct.pack("<QQ", tag, len(strings))
        strings += name.encode() + b"\0"
    for name in [*exports, *imports]:
        symbols += struct.pack("<IBxH16x", len(strings), 0x12, name in exports)
        strings += name.encode() + b"\0"
    start = 64 + 2 * 56
    tags += struct.pack("<QQ16x", 5, start)
    names = b"\0.nv_fatbin\0.shstrtab\0" + (b".dynstr\0.dynsym\0" if symbols else b"")
    parts = [strings, tags, outside, code, names, symbols]
    at = [start + sum(map(len, parts[:index])) for index in range(7)]
    rows = [(0, 0, 0, 0), (1, 1, at[3], len(code)), (12, 3, at[4], len(names))]
    if symbols:
        rows += [(22, 3, start, len(strings)), (30, 11, at[5], len(symbols))]
    header = b"\x7fELF\2\1\1" + bytes(9)
    fields = (3, machine, 1, 0, 64, at[6], 0, 64, 56, 2, 64, len(rows), 2)
    header += struct.pack("<HHIQQQIHHHHHH", *fields)
    segments = struct.pack("<I4xQQ8xQ16x", 1, 0, 0, at[6])
    segments += struct.pack("<I4xQQ8xQ16x", 2, at[1], at[1], len(tags))
    sections = b"".join(struct.pack("<II16xQQ24x", *row) for row in rows)
    return header + segments + b"".join(parts) + sections


def tar(files):
    """A value is the contents, ('symlink', target), ('hardlink', target), or None for a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, value in files.items():
            member, data = tarfile.TarInfo(name), value if isinstance(value, bytes) else b""
            member.size = len(data)
            if value is None:
                member.type = tarfile.DIRTYPE
            elif isinstance(value, tuple):
                member.type = {"symlink": tarfile.SYMTYPE, "hardlink": tarfile.LNKTYPE}[value[0]]
                member.linkname = value[1]
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def oci(*layers, compression="", env=(), architecture="amd64"):
    """The blobs of an image by digest, and the descriptor of its manifest."""
    blobs = {}

    def add(kind, data):
        blobs[digest(data)] = data
        kind = f"application/vnd.oci.image.{kind}"
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    tars = [tar(files) for files in layers]
    platform = {"os": "linux", "architecture": architecture}
    rootfs = {"type": "layers", "diff_ids": list(map(digest, tars))}
    config = {**platform, "config": {"Env": list(env)}, "rootfs": rootfs}
    layer = "layer.v1.tar" + (f"+{compression}" if compression else "")
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": add("config.v1+json", json.dumps(config).encode()),
        "layers": [add(layer, COMPRESS[compression](data)) for data in tars],
    }
    return blobs, add("manifest.v1+json", json.dumps(manifest).encode()) | {"platform": platform}


def layout(*images):
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
    for blobs, _ in images:
        files |= {"blobs/" + name.replace(":", "/"): data for name, data in blobs.items()}
    index = {"schemaVersion": 2, "manifests": [descriptor for _, descriptor in images]}
    return files | {"index.json": json.dumps(index).encode()}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
