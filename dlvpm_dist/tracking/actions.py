"""The MLflow calls behind each of `Tracker`'s messages."""

import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from dlvpm_dist import storage
from dlvpm_dist.runs.fingerprints import matches
from dlvpm_dist.tracking.backlog import Backlog, Message
from dlvpm_dist.tracking.names import SCORES_VIEW, scores_table
from dlvpm_dist.tracking.tracker import MAIN
from dlvpm_dist.tracking.wheel import WHEEL, pinned_dependencies, write_wheel

# Without it, MLflow's pages are those for language models.
_KIND = {"mlflow.experimentKind": "custom_model_development"}


class Experiment:
    def __init__(self, artifacts: str) -> None:
        self.client = mlflow.MlflowClient()
        name = os.environ["MLFLOW_EXPERIMENT_NAME"]
        found = self.client.get_experiment_by_name(name)
        self.id = (
            found.experiment_id
            if found
            else self.client.create_experiment(name, artifacts or None, _KIND)
        )

    def ping(self) -> None:
        self.client.get_experiment(self.id)


class Actions:
    """Each method is the message of that name, for one command's runs."""

    def __init__(self, experiment: Experiment, backlog: Backlog, folder: str) -> None:
        self.client, self.experiment = experiment.client, experiment.id
        self.ids, self.open, self.folder = backlog.ids, backlog.open, folder

    def start(self, run: str, title: str, time: int) -> None:
        tags = {"mlflow.parentRunId": self.ids[MAIN]} if run != MAIN else {}
        self.ids[run] = self.client.create_run(self.experiment, time, tags, title[:250]).info.run_id
        self.open.add(run)

    def describe(self, run: str, parameters: dict[str, Any], tags: dict[str, Any]) -> None:
        self.client.log_batch(
            self.ids[run],
            params=[Param(key, str(value)[:6000]) for key, value in parameters.items()],
            tags=[RunTag(key, str(value)[:5000]) for key, value in tags.items()],
        )

    def datasets(self, run: str, views: dict[str, tuple[str, str]]) -> None:
        training = [InputTag("mlflow.data.context", "training")]
        inputs = [
            DatasetInput(Dataset(name, digest, "local", json.dumps({"uri": source})), training)
            for name, (digest, source) in views.items()
        ]
        self.client.log_inputs(self.ids[run], inputs)

    def table(self, run: str, settings: list[str]) -> None:
        state = scores_table(self.ids[run], settings)
        self.client.set_experiment_tag(self.experiment, SCORES_VIEW, json.dumps(state))

    def metrics(self, messages: Iterable[Message]) -> None:
        by_run: dict[str, list[Metric]] = {}
        for message in messages:
            by_run.setdefault(message["run"], []).extend(
                Metric(key, value, message["time"], message["step"])
                for key, value in message["values"].items()
                if value is not None
            )
        for run, metrics in by_run.items():
            self.client.log_batch(self.ids[run], metrics=metrics)

    def text(self, run: str, name: str, text: str) -> None:
        self.client.log_text(self.ids[run], text, name)

    def model(self, run: str, files: dict[str, str], outputs: list[str]) -> None:
        if not all(matches(storage.join(self.folder, f), same) for f, same in files.items()):
            return  # A later command has replaced it, and logs its own.
        with tempfile.TemporaryDirectory() as scratch:
            copy, saved = Path(scratch, "dlvpm"), Path(scratch, "model")
            for name in files:
                content = storage.read_bytes(storage.join(self.folder, name))
                storage.write_bytes(str(copy / name.removeprefix("model/")), content)
            # MLflow would enforce an input schema, and so drop features that have other names.
            columns = Schema([ColSpec("double", name, required=False) for name in outputs])
            mlflow.pyfunc.save_model(
                str(saved),
                loader_module="dlvpm_dist.pyfunc",
                data_path=str(copy),
                signature=ModelSignature(outputs=columns),
                pip_requirements=[f"wheels/{WHEEL}", *pinned_dependencies()],
            )
            write_wheel(saved / "wheels")
            self.client.log_artifacts(self.ids[run], str(saved), "model")

    def end(self, run: str, status: str, time: int | None = None) -> None:
        self.client.set_terminated(self.ids[run], status, time)
        self.open.discard(run)
