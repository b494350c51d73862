"""What a command has yet to tell MLflow. It is kept in the output folder, for the next to send."""

import time
from collections import deque
from typing import Any, Self

from pydantic import BaseModel, Field

from dlvpm_dist import storage

Message = dict[str, Any]


class Backlog(BaseModel):
    name: str = Field(default_factory=lambda: f"{time.time_ns()}.json")
    store: str = ""
    """The server that gave the `ids`, or nothing for the folder's own store."""
    ids: dict[str, str] = {}
    open: set[str] = set()
    waiting: deque[Message] = deque()
    refused: list[Message] = []
    """Files that the artifact store would not take."""

    @classmethod
    def left_in(cls, folder: str, store: str) -> list[Self]:
        """Read, oldest first, the backlogs that can go on in this store."""
        files = (name for name in storage.list_files(_place(folder)) if name.endswith(".json"))
        found = (cls(**storage.read_json(_place(folder, name))) for name in files)
        return [one for one in found if one.store == store or not one.ids]

    def keep_in(self, folder: str) -> None:
        if self.open or self.waiting or self.refused:
            storage.write_bytes(_place(folder, self.name), self.model_dump_json().encode())
        else:
            storage.remove(_place(folder, self.name))


def has_backlog(folder: str) -> bool:
    return bool(storage.list_files(_place(folder)))


def _place(folder: str, *names: str) -> str:
    return storage.join(folder, ".dlvpm", "mlflow", *names)
