"""The text encoding of mesh files, and the lookup of the files that they reference."""

import errno
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote_to_bytes

import trimesh
from lxml import etree
from PIL import Image

from sdpose.io.images import IMAGE_SUFFIXES

FILE_NAME_ENCODINGS = ("utf-8", "cp1252", "gb18030", "cp932", "cp949", "cp950", "cp1251", "cp1250", "mac_roman")
TEXTURE_SUFFIXES = (*IMAGE_SUFFIXES, ".tga", ".dds", ".gif")


def normalize_text(content: bytes) -> bytes:
    """Convert the text `content`, in any encoding, to UTF-8 with LF line endings and no indentation or tabs.

    A legacy encoding affects only names and comments, which are too short to identify it. Its bytes are therefore
    percent-encoded, and `AssetResolver` decodes a name by finding the file.
    """
    try:
        content = content.decode(json.detect_encoding(content)).encode()
    except UnicodeDecodeError:  # the second byte of a Shift JIS or GBK character may be a backslash
        content = re.sub(rb"[\x80-\xff]\\?", lambda match: b"".join(b"%%%X" % byte for byte in match[0]), content)
    return re.sub(rb"\n +", b"\n", content.replace(b"\r\n", b"\n").translate(bytes.maketrans(b"\r\t", b"\n ")))


def parse_xml(content: bytes) -> etree._Element:
    """Parse the XML `content`, whatever encoding it declares, without expanding entities."""
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, huge_tree=True, remove_comments=True)
    return etree.fromstring(normalize_text(content), parser)


class AssetResolver(trimesh.resolvers.FilePathResolver):
    """Loads the files that the mesh at `path` references, and records failures, which trimesh ignores.

    `generated_files` holds contents by name that take precedence over the file system.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.generated_files: dict[str, bytes] = {}
        self.missing_names: list[str] = []

    def get(self, name: str) -> bytes:
        """Return the content of the file `name`; if it is unreadable, add it to `missing_names` and raise."""
        if name in self.generated_files:
            return self.generated_files[name]
        for path in self._iterate_candidates(name):
            with suppress(OSError, ValueError, SyntaxError):  # Pillow raises all three for damaged images
                content = path.read_bytes()
                if path.suffix.lower() in TEXTURE_SUFFIXES:
                    Image.open(io.BytesIO(content)).load()
                return content
        self.missing_names.append(name)
        raise FileNotFoundError(errno.ENOENT, "missing or damaged", str(Path(self.parent, name)))

    def _iterate_candidates(self, name: str) -> Iterator[Path]:
        """Yield the existing files that `name` may denote, as URL or path, in any encoding and letter case."""
        directory = Path(self.parent)
        name = name.strip().strip('"')
        decoded_names = (unquote_to_bytes(name).decode(encoding, "replace") for encoding in FILE_NAME_ENCODINGS)
        for spelling in dict.fromkeys([name, *decoded_names, unquote_to_bytes(name).decode(errors="surrogateescape")]):
            relative_path = Path(spelling.replace("\\", "/").removeprefix("file://").lstrip("/"))
            # ROS packages keep textures in a sibling directory. No other file is read from outside `directory`.
            is_allowed = ".." not in relative_path.parts or relative_path.suffix.lower() in TEXTURE_SUFFIXES
            for path in [directory / relative_path] * is_allowed + [directory / relative_path.name]:
                if path.is_file():
                    yield path
                else:
                    siblings = sorted(path.parent.glob("*"))
                    yield from (other for other in siblings if other.name.lower() == path.name.lower())
