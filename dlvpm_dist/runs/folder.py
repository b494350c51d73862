"""An output folder that loses nothing.

A stage builds a draft aside, and its files are swapped in once they are whole. The manifest lists
each with its checksum, and no other file is ever replaced or deleted.
"""

import logging
import posixpath
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from dlvpm_dist import formats, storage
from dlvpm_dist.errors import UserError
from dlvpm_dist.interrupts import uninterrupted
from dlvpm_dist.runs import names
from dlvpm_dist.runs.fingerprints import checksums, fingerprint, matches
from dlvpm_dist.runs.lock import WORK, locked
from dlvpm_dist.runs.swap import RelativePath, Swap
from dlvpm_dist.runs.version1 import run_from_version_1
from dlvpm_dist.version import __version__

log = logging.getLogger(__name__)


class Stage(BaseModel):
    """What a finished stage made, and from what."""

    key: str
    files: dict[RelativePath, str]
    """With their checksums."""
    reads: list[str]
    """Other stages' files or folders. When one of them changes, this stage is dropped."""
    by_job: bool
    """False if a command on the finished run asked for it."""


class _Manifest(BaseModel):
    stages: dict[str, Stage] = {}
    swap: Swap | None = None
    """Present while files are being moved. Whoever finds it finishes it."""


@dataclass(frozen=True)
class Draft:
    """Where a stage works. It outlives an interruption, and serves only the same key."""

    folder: str

    def location(self, *names: str) -> str:
        """Where to write the file that is to have this name in the output folder."""
        return storage.join(self.folder, "files", *names)

    def scratch(self, *names: str) -> str:
        """Where to keep a checkpoint or the like, which goes when the stage is published."""
        return storage.join(self.folder, "scratch", *names)

    def clear(self) -> None:
        """Start afresh, for a stage that cannot go on from where it was interrupted."""
        storage.remove(self.folder)


class RunFolder:
    """The stages of a run, as they will be once its finished drafts are published."""

    def __init__(self, path: str, kind: str = "run", by_job: bool = False) -> None:
        self.path, self.kind, self.by_job = path, kind, by_job
        if (manifest := self._read_manifest()).swap:
            with locked(path):
                manifest = self._read_manifest()
                _finish(path, kind, manifest)
        self.stages, self._published = dict(manifest.stages), manifest.stages
        self.holds_back = False
        """Whether drafts wait for `publish`, as they must while they replace a finished run."""
        self._after_publishing: list[Callable[[], None]] = []
        self._verified: set[tuple[str, str]] = set()

    @classmethod
    @contextmanager
    def for_writing(cls, path: str, kind: str = "run", by_job: bool = False) -> Iterator[RunFolder]:
        cls(path, kind)  # It finishes a swap that was cut short, which takes the lock.
        with locked(path):
            try:
                yield cls(path, kind, by_job)
            except BaseException:  # A worker that was killed could not tidy up after itself.
                for folder in (WORK, "tiles"):
                    storage.remove_partial_files(storage.join(path, folder))
                raise

    def __getstate__(self) -> dict[str, Any]:
        """Pickle it for a worker, which only reads."""
        return vars(self) | {"_after_publishing": []}

    def files(self, name: str) -> list[str]:
        """List the stages' files of this name, or in a folder of this name."""
        return [file for _, file, _ in self._files_in(name)]

    def location(self, name: str) -> str:
        """Give the place of a stage's file or folder, after checking it against its checksums."""
        root = self.path
        for stage, file, checksum in self._files_in(name):
            if not self._is_whole(root := self._root(stage), {file: checksum}):
                raise UserError(
                    f"{storage.join(root, file)} is missing, or has changed since it was written. "
                    "Run the command that made it again."
                )
        return storage.join(root, name)

    def is_intact(self, name: str) -> bool:
        return name in self.stages and self._is_whole(self._root(name), self.stages[name].files)

    def is_draft(self, name: str) -> bool:
        return name in self.stages and self.stages[name] is not self._published.get(name)

    def was_made_with(self, name: str, key: Any, reads: Sequence[str] = ()) -> bool:
        return name in self.stages and self.stages[name].key == self._key(key, reads)

    def is_up_to_date(self, name: str, key: Any, reads: Sequence[str] = ()) -> bool:
        return self.was_made_with(name, key, reads) and self.is_intact(name)

    def ensure(
        self,
        name: str,
        key: Any,
        build: Callable[[Draft], object],
        reads: Sequence[str] = (),
        again: bool = False,
    ) -> bool:
        """Build a stage, unless it is whole and was made from the same. Say whether it is new.

        `key` is all that its files depend on, apart from the other stages' files in `reads`.
        """
        if not again and self.is_up_to_date(name, key, reads):
            log.debug("%s is up to date", name)
            return False
        key = self._key(key, reads)
        draft = Draft(storage.join(self.path, self._draft_name(name, key)))
        self.discard_drafts(name, but=key)
        finished = storage.join(draft.folder, "checksums.json")
        files = storage.read_json(finished) if storage.exists(finished) else None
        if files is None or not self._is_whole(draft.location(), files):
            log.debug("Building %s in %s", name, draft.folder)
            build(draft)
            storage.remove_partial_files(draft.folder)
            files = checksums(draft.location(), storage.list_files(draft.location()))
            storage.write_json(finished, files)
        self._replace(name, Stage(key=key, files=files, reads=[*reads], by_job=self.by_job))
        return True

    def drop(self, kind: str, but: Container[str] = ()) -> None:
        """Drop the stages of a kind that a job made, and that it no longer asks for."""
        for name, stage in list(self.stages.items()):
            own_kind, _, own_name = name.partition(".")
            if own_kind == kind and own_name not in but and stage.by_job and self.by_job:
                self._replace(name, None)

    def discard_drafts(self, name: str, but: str = "") -> None:
        work = storage.join(self.path, WORK)
        for draft in storage.list_folder(work):
            if re.fullmatch(rf"{re.escape(_slug(name))}@(?!{but}$)[0-9a-f]{{16}}", draft):
                storage.remove(storage.join(work, draft))

    def refuse_clashes(self, kinds: Sequence[str], inputs: Iterable[str] = ()) -> None:
        """Refuse if these kinds of stage would replace a user's file, or one of their inputs."""
        ours, root = _files_of(self._published.values()), storage.locate(self.path)[1]
        for location in inputs:
            if posixpath.relpath(storage.locate(location)[1], root) in ours:
                raise UserError(f"{location} is an input, and would be replaced. {_REMEDY}")
        for entry, is_folder in storage.list_folder(self.path).items():
            found = [entry]
            needed = any(names.needs_folder(kind, entry) for kind in kinds)
            if needed and is_folder:
                found = [f"{entry}/{f}" for f in storage.list_files(storage.join(self.path, entry))]
            clashes = (f for f in found if any(names.is_written_by(kind, f) for kind in kinds))
            self._refuse_foreign(
                [entry] if needed and not is_folder else set(clashes) - ours.keys()
            )

    def after_publishing(self, callback: Callable[[], None]) -> None:
        self._after_publishing.append(callback)
        if not self.holds_back:
            self.publish()

    def publish(self) -> None:
        """Swap in every finished draft, and remove what was dropped, as one step."""
        new = {name: stage for name, stage in self.stages.items() if self.is_draft(name)}
        old = _files_of(s for n, s in self._published.items() if s is not self.stages.get(n))
        if new or self.stages.keys() != self._published.keys():
            drafts = {self._draft_name(n, stage.key): [*stage.files] for n, stage in new.items()}
            added = (file for file in _files_of(new.values()).items() if file[0] not in old)
            old |= {f: same for f, same in added if matches(storage.join(self.path, f), same)}
            swap = Swap(drafts=drafts, old=old)
            self._refuse_foreign(swap.obstacles(self.path))
            manifest = _Manifest(stages=self.stages, swap=swap)
            with uninterrupted():
                formats.write_manifest(self.path, self.kind, manifest.model_dump())
                _finish(self.path, self.kind, manifest)
            self._published = dict(self.stages)
        while self._after_publishing:
            self._after_publishing.pop(0)()

    def _replace(self, name: str, stage: Stage | None) -> None:
        before = {n: self._key(None, own.reads) for n, own in self.stages.items() if n != name}
        self.stages.pop(name, None)
        if stage:
            self.stages[name] = stage
            before |= {n: "" for n in before if self.stages[n].files.keys() & stage.files.keys()}
        while stale := [
            n for n, key in before.items() if key != self._key(None, self.stages[n].reads)
        ]:
            for other in stale:
                del self.stages[other], before[other]
        if not self.holds_back:
            self.publish()

    def _key(self, key: Any, reads: Sequence[str]) -> str:
        read = [(self.stages[s].key, *file) for name in reads for s, *file in self._files_in(name)]
        return fingerprint(key, read, __version__)

    def _files_in(self, folder: str) -> Iterator[tuple[str, str, str]]:
        """The stage, name and checksum of a file, or of each file in a folder."""
        for name, stage in self.stages.items():
            files = stage.files.items()
            yield from ((name, *file) for file in files if f"{file[0]}/".startswith(f"{folder}/"))

    def _is_whole(self, root: str, files: dict[str, str]) -> bool:
        for file in {(storage.join(root, f), sum) for f, sum in files.items()} - self._verified:
            if not matches(*file):
                return False
            self._verified.add(file)
        return True

    def _root(self, name: str) -> str:
        draft = Draft(storage.join(self.path, self._draft_name(name, self.stages[name].key)))
        return draft.location() if self.is_draft(name) else self.path

    def _draft_name(self, name: str, key: str) -> str:
        return f"{WORK}/{_slug(name)}@{key}"

    def _refuse_foreign(self, files: Iterable[str]) -> None:
        if file := min(files, default=None):
            location = storage.join(self.path, file)
            raise UserError(f"{location} was not written by a run, and is in the way. {_REMEDY}")

    def _read_manifest(self) -> _Manifest:
        if not formats.has_manifest(self.path, self.kind):
            return _Manifest()
        migrations = {("run", 1): partial(run_from_version_1, self.path)}
        try:
            return _Manifest(**formats.read_manifest(self.path, self.kind, migrations))
        except ValidationError as error:
            location = formats.manifest_location(self.path, self.kind)
            raise UserError(f"{location} is damaged: {error.errors()[0]['msg']}") from None


_REMEDY = "Move it, or choose another --out."


def _finish(path: str, kind: str, manifest: _Manifest) -> None:
    if manifest.swap:
        manifest.swap.carry_out(path)
        formats.write_manifest(path, kind, manifest.model_dump(exclude={"swap"}))


def _slug(stage: str) -> str:
    return stage.replace("/", "+")


def _files_of(stages: Iterable[Stage]) -> dict[str, str]:
    return {file: checksum for stage in stages for file, checksum in stage.files.items()}
