"""Starts or resumes a run: plans it, reads its data, builds its model and trains it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec
import torch

from ..core import processes
from ..core.digests import digest
from ..core.errors import InputError
from ..core.family import Family, Trained
from ..core.settings import Settings, with_overrides
from ..training import fine_tuning
from ..training.fingerprints import require_same_data
from ..training.loop import Row, Trainer
from ..training.run import Run, RunConfig
from ..training.task import Training
from .families import build, read_saved
from .stored import load_trained, read_record

_MAY_CHANGE_ON_RESUME = {"steps", "epochs", "minutes", "curriculum_steps", "checkpoint_every", "log_every"}
_MAY_CHANGE_ON_RESUME |= {"workers", "accumulate", "precision", "compile", "cuda_graphs", "pad_to"}


def plan(
    family: Family, folder: Path | None, overrides: dict[str, Any], earlier: Any = None
) -> tuple[str, Any, Settings]:
    """The dataset's name, and the model's and the training's presets with the user's changes.

    `earlier` is the config of the model that the run starts from.
    """
    dataset, model, training = family.preset(folder, overrides, earlier)
    family = family.on(dataset)
    if earlier:  # a trained model needs no easing in, and would forget long questions meanwhile
        training = training | {"curriculum_steps": 0}
    config, settings = with_overrides(overrides, family.config(**model), Settings(**training))
    family.check(config, dataset, overrides)
    return dataset, config, settings


class Launch:
    """Creating one checks all that can be checked without reading the data."""

    def __init__(
        self,
        family: Family,
        folder: Path | None,
        run: Run,
        overrides: dict[str, Any],
        resume: bool,
        init: str,
    ) -> None:
        self.began = time.monotonic()
        self.family = family
        self.folder = folder
        self.run = run
        self.resumed = read_record(run) if resume and run.config.exists() else None
        if self.resumed:
            self._plan_resumed(self.resumed, overrides, init)
        else:
            self._plan_new(overrides, init)
        self.family = family.on(self.dataset)

    def _plan_new(self, overrides: dict[str, Any], init: str) -> None:
        self.init = str(Path(init).resolve()) if init and Path(init).exists() else init
        self.source = self._load_source() if init else None
        earlier = self.source.saved.config if self.source else None
        self.dataset, self.model_config, self.settings = plan(self.family, self.folder, overrides, earlier)

    def _plan_resumed(self, config: RunConfig, overrides: dict[str, Any], init: str) -> None:
        out = self.run.folder
        if config.model != self.family.name:
            raise InputError(f"{out} was started with {config.model}, not {self.family.name}")
        if init and config.init not in (init, str(Path(init).resolve())):
            raise InputError(f"{out} was not started from {init}; choose another --out")
        if self.run.weights.exists() and not self.run.checkpoint.exists():
            raise InputError(f"{out} has no checkpoint to continue from; start a new run with --init {out}")
        started = config.details["config"]
        if "form" in started and overrides.get("form", started["form"]) != started["form"]:
            raise InputError(f"{out} was started with form={started['form']}, which cannot change")
        self.dataset = self.family.preset(self.folder, started | overrides, None).dataset
        if config.dataset != self.dataset:
            raise InputError(f"{out} was started on {config.dataset}, not {self.dataset}; check --data")

        before = read_saved(self.family, config).config, config.settings
        after = with_overrides(overrides, *before)
        for old, new in zip(before, after, strict=True):
            for name in (overrides.keys() & set(old.__struct_fields__)) - _MAY_CHANGE_ON_RESUME:
                if (value := getattr(old, name)) != getattr(new, name):
                    raise InputError(f"{out} was started with {name}={value}, which cannot change")
        self.model_config, self.settings = after
        self.init = config.init
        self.source = self._load_source() if self.init and not self.run.checkpoint.exists() else None

    def _load_source(self) -> Trained:
        # An authors' checkpoint belongs with the vocabulary beside it, rather than with the new data's.
        has_vocabulary = any(Path(self.init).parent.glob("*vocab*.json"))
        source = load_trained(self.init, None if has_vocabulary else self.folder, self.family)
        if source.family.name != self.family.name:
            raise InputError(
                f"{self.init} is a {source.family.name} model, and cannot start a {self.family.name}"
            )
        return source

    def train(self, command: str) -> Row:
        """Returns the metrics of the weights that were saved."""
        device = processes.join()
        _check_device(self.settings, device)
        with self.run.locked() if processes.is_first() else nullcontext():
            if not self.resumed and any(path.exists() for path in self.run.files):
                raise InputError(
                    f"{self.run.folder} already holds a run; continue it with --resume, "
                    "or choose another --out"
                )
            with processes.first_goes_first():  # it fills the cache, and extracts missing features
                task, config = self._prepare(command)
            task.trained.model.to(device)
            trainer = Trainer(task, config, self.run, device)
            trainer.restore()
            processes.wait_for_all()  # all have looked at the folder before one writes to it
            with _explained_failures():
                metrics = trainer.fit(self.began)
        processes.wait_for_all()
        return metrics

    def _recipe(self) -> dict[str, Any] | None:
        """How to extract missing features: as this run began to, or as the model that it starts from did."""
        if self.resumed:
            return self.resumed.details.get("recipe")
        return getattr(self.source.saved, "recipe", None) if self.source else None

    def _prepare(self, command: str) -> tuple[Training, RunConfig]:
        settings = self.settings
        data = self.family.read_training(self.folder, self.model_config, settings, self._recipe())
        fingerprints = {settings.split: data.fingerprint()} if self.folder else {}
        if self.resumed:
            require_same_data(self.resumed, settings.split, fingerprints, self.folder)
        config = self.resumed or self._new_config(data, command)

        torch.manual_seed(settings.seed)
        task = Training(build(self.family, config), data, settings)
        task.read_validation(self.folder, settings)
        if self.folder and task.validation is not None:
            fingerprints.setdefault(task.validation_split, task.validation.fingerprint())
        if self.resumed:
            require_same_data(self.resumed, task.validation_split, fingerprints, self.folder)
        if self.source:
            fine_tuning.start_from(task.trained, self.source, self.init)
        fine_tuning.freeze(task.trained.model.train(), settings.freeze)

        config = msgspec.structs.replace(config, settings=settings, data=fingerprints)
        return task, config if self.resumed else msgspec.structs.replace(config, identity=digest(config))

    def _new_config(self, data: Any, command: str) -> RunConfig:
        saved = self.family.describe(self.model_config, data)
        if self.source and self.family.labels:
            saved = self.family.extended(saved, self.source.saved)
        elif self.source and saved.schema != self.source.saved.schema:
            raise InputError(f"{self.family.name} has no labels, so --init needs the same words and answers")
        return RunConfig(
            model=self.family.name,
            dataset=self.dataset,
            command=_storable(command),
            init=_storable(self.init),
            finished=False,
            settings=self.settings,
            details=msgspec.to_builtins(saved),
        )


def _storable(text: str) -> str:
    """Escapes what JSON cannot hold, as a file's name may have bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _check_device(settings: Settings, device: torch.device) -> None:
    if settings.cuda_graphs and (device.type != "cuda" or processes.count() > 1):
        raise InputError("cuda_graphs needs a CUDA device, and a single process")


def _is_compiler_failure(error: Exception) -> bool:
    """By the name of its base class, which PyTorch keeps in a private module."""
    return any(kind.__name__ == "TorchDynamoException" for kind in type(error).__mro__)


@contextmanager
def _explained_failures() -> Iterator[None]:
    """Turns failures deep in PyTorch into messages about the setting that caused them."""
    try:
        yield
    except RuntimeError as error:
        if _is_compiler_failure(error):
            cause = str(error).strip().splitlines()[0]
            raise InputError(f"the model could not be compiled ({cause}); train without --compile") from error
        if "does not require grad" not in str(error):
            raise
        raise InputError("every part that the answer depends on is frozen; freeze fewer") from error
    except ValueError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise InputError(
            "batch normalisation needs two examples in each part of a batch; raise batch_size, or lower "
            "accumulate"
        ) from error
