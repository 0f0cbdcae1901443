"""All that a deployment and its clients hold at one moment, and its files."""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass, field


def to_base64(data):
    return b64encode(data).decode()


def write_json(path, entries):
    """One line for each entry."""
    lines = (f" {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def read_json(path):
    return json.loads(path.read_bytes())


def _readable(data):
    is_text = data.isascii() and data.decode().isprintable()
    return {"text": data.decode()} if is_text else {"base64": to_base64(data)}


def _exact(value):
    return value["text"].encode() if "text" in value else b64decode(value["base64"])


@dataclass
class Sample:
    database: str
    """D1, as SQL."""
    storage: dict[str, bytes]
    """The object's own, by key."""
    attachments: dict[str, bytes]
    """By the socket's tag."""
    bucket: dict[str, bytes]
    notes: dict = field(default_factory=dict)
    """The time, and what clients hold or have sent."""
    files: dict[str, bytes] = field(default_factory=dict)
    """A backup or a replica, by name."""

    def save(self, folder):
        (folder / "files").mkdir(parents=True)
        (folder / "database.sql").write_bytes(self.database.encode())
        write_json(folder / "notes.json", self.notes)
        for name in ("storage", "attachments", "bucket"):
            write_json(folder / f"{name}.json", {key: _readable(data) for key, data in getattr(self, name).items()})
        for name, data in self.files.items():
            (folder / "files" / name).write_bytes(data)

    @classmethod
    def load(cls, folder):
        stored = (read_json(folder / f"{name}.json") for name in ("storage", "attachments", "bucket"))
        return cls(
            (folder / "database.sql").read_bytes().decode(),
            *({key: _exact(value) for key, value in each.items()} for each in stored),
            read_json(folder / "notes.json"),
            {path.name: path.read_bytes() for path in (folder / "files").iterdir()},
        )
