"""A run's folder: what is in it, and which stages made that from what."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dlvpm_dist import formats, storage
from dlvpm_dist.errors import UserError


class RunFolder:
    """`run.json` records each stage's key, outputs and the stages that it was made from."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        exists = formats.has_manifest(folder, "run")
        self.stages: dict[str, Any] = (
            formats.read_manifest(folder, "run")["stages"] if exists else {}
        )

    def location(self, *names: str) -> str:
        return storage.join(self.folder, *names)

    def key_of(self, stage: str) -> str | None:
        """The key that a finished stage was made from."""
        record = self.stages.get(stage)
        return record["key"] if record and record["finished"] else None

    def is_done(self, stage: str, key: str) -> bool:
        outputs = self.stages.get(stage, {}).get("outputs", [])
        return self.key_of(stage) == key and all(storage.exists(self.location(o)) for o in outputs)

    def refuse_foreign(self, names: Sequence[str]) -> None:
        """Files of these names that no stage wrote are the user's, and are never replaced."""
        ours = {output for record in self.stages.values() for output in record["outputs"]}
        for name in names:
            if name not in ours and storage.exists(self.location(name)):
                raise UserError(
                    f"{self.location(name)} was not written by a run, and would be replaced. "
                    "Choose another --out."
                )

    @contextmanager
    def stage(
        self, name: str, key: str, outputs: Sequence[str], made_from: Sequence[str] = ()
    ) -> Iterator[None]:
        """Clears what the stage made before and all that followed from it. The stage counts as
        finished only if the block ends well; until then, the same key keeps partial outputs."""
        self.refuse_foreign(outputs)
        earlier = self.stages.get(name)
        if earlier and (earlier["finished"] or earlier["key"] != key):
            self.clear(name)
        record = {"key": key, "finished": False, "outputs": [*outputs], "made_from": [*made_from]}
        self.stages[name] = record
        self._save()
        yield
        record["finished"] = True
        self._save()

    def clear(self, name: str) -> None:
        if name not in self.stages:
            return
        for later, record in list(self.stages.items()):
            if name in record["made_from"]:
                self.clear(later)
        self.stages[name] |= {"finished": False, "key": ""}
        self._save()
        for output in self.stages.pop(name)["outputs"]:
            storage.remove(self.location(output))
        self._save()

    def _save(self) -> None:
        formats.write_manifest(self.folder, "run", {"stages": self.stages})
