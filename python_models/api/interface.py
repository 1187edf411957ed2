"""`load`, `train` and `evaluate`, which `vrzoo` calls too."""

import os
from pathlib import Path
from typing import Any

import torch

from vrkernels._files import as_json_values

from ..core import processes
from ..core.errors import InputError, refusing_file_errors, warn
from ..data.io.text import reading_as
from ..training.fingerprints import doubts_about
from ..training.run import Run
from .families import Model, find_family
from .launch import Launch
from .outputs import refuse_to_replace, refuse_to_replace_data
from .predictor import PathLike, Predictor, optional_path
from .stored import load_trained

_FLAG_SPELLINGS = {"max_steps": "steps", "max_minutes": "minutes"}


@refusing_file_errors()
def load(
    run: PathLike,
    *,
    device: torch.device | str | None = None,
    data: PathLike | None = None,
    model: Model | None = None,
) -> Predictor:
    """Opens a trained model.

    Args:
        run: A run's folder, a shipped model's name (`soft-paths-clevr`, `soft-paths-cog`), or a
            checkpoint of HCRN's or LOGNet's authors.
        device: By default the GPU, if there is one.
        data: A data folder, in whose feature files `predict` may look up an image or a video by its id.
            For an authors' checkpoint, it also holds the `*_vocab.json`, or is that file.
        model: For a run of a model of your own: its Python file, or its `Family`.

    Raises:
        InputError: If the model is missing, damaged or unfinished.
    """
    folder = optional_path(data, "data")
    trained = load_trained(os.fspath(run), folder, model)
    if device is None:
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"cannot use the device {device}: {str(error).splitlines()[0]}") from error
    trained.model.to(device)
    return Predictor(trained, folder.parent if folder and folder.is_file() else folder)


@refusing_file_errors()
def train(
    model: Model,
    *,
    out: PathLike,
    data: PathLike | None = None,
    init: PathLike | None = None,
    resume: bool = False,
    command: str | None = None,
    encoding: str | None = None,
    **settings: Any,
) -> Predictor:
    """Trains a model, saves it in `out`, and opens it.

    Args:
        model: `soft-paths`, `lognet`, `mac`, `updn`, `hcrn` or `cliprn-mac`; or a model of your own, as
            its Python file or its `Family`.
        out: The run's folder.
        data: A dataset's folder, or one with your own `train.csv`. By default, a small generated task.
        init: Starts from the weights of anything that `load` opens. Words and answers are matched by name.
        resume: Continues `out` from its checkpoint, or starts it.
        command: What the run's `config.json` records as having started it. By default, this call.
        encoding: That of the text files which are not UTF-8 or UTF-16, such as `windows-1252`.
        **settings: The training's and the model's, such as `steps=100`, `precision="bfloat16"`,
            `freeze=["text"]` or `dim=64`. An unknown name lists them all.

    Returns:
        The saved model. Its `metrics` are the loss and validation scores of the weights that were kept.

    Raises:
        InputError: For a bad setting or bad data, and if `out` holds a run or is in use.
    """
    family = find_family(model)
    if command is None:
        arguments = {"out": out, "data": data, "init": init, "encoding": encoding} | settings
        listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items() if value is not None)
        command = f"python_models.train({family.name!r}, {listed})"
    overrides = {_FLAG_SPELLINGS.get(name, name): value for name, value in settings.items()}
    folder = optional_path(data, "data")
    with reading_as(encoding):
        launch = Launch(family, folder, Run(Path(out)), overrides, resume, os.fspath(init or ""))
        metrics = launch.train(command)
    predictor = load(out, device=processes.join(), data=folder, model=family)
    predictor.metrics = as_json_values(metrics)
    return predictor


@refusing_file_errors()
def evaluate(
    run: PathLike | Predictor,
    *,
    data: PathLike | None = None,
    split: str = "val",
    predictions: PathLike | None = None,
    allow_unknown: bool = False,
    encoding: str | None = None,
    model: Model | None = None,
) -> dict[str, Any]:
    """Scores what `predict` answers on a split, and gives what `vrzoo evaluate --json` prints.

    Args:
        run: Anything that `load` opens, or a predictor.
        data: The data folder. By default, the small generated task.
        split: Its name, such as `val` or `test`.
        predictions: A file to write the answers to, in the form that the dataset's server takes.
        allow_unknown: Scores a guess where `predict` would refuse.
        encoding: That of the text files which are not UTF-8 or UTF-16, such as `windows-1252`.
        model: As in `load`.

    Returns:
        `count` and `refused`, and where the split has answers `accuracy` (0 to 1), `groups`, `mse` for
        counts, `f1` on a knowledge graph, and the same for the `majority` baseline.
        A refusal counts as wrong. `warnings` is there if
        the data is not what the run recorded.

    Raises:
        InputError: If the model or the data cannot be read, or do not belong together.
    """
    device = processes.join()
    folder = optional_path(data, "data")
    trained = (
        run if isinstance(run, Predictor) else load(run, device=device, data=folder, model=model)
    )._trained
    answers_file = optional_path(predictions, "predictions") if processes.is_first() else None
    with reading_as(encoding):
        with processes.first_goes_first():  # it fills the cache, and extracts missing features
            examples = trained.read(folder, split)
        doubts = doubts_about(trained, folder, split, examples)
        if answers_file:
            refuse_to_replace(answers_file, trained.files)
            refuse_to_replace_data(answers_file, folder, trained.saved.schema.answers)
            answers_file.parent.mkdir(parents=True, exist_ok=True)
    for doubt in doubts:
        warn(doubt)
    scores = trained.evaluate(examples, answers_file, allow_unknown)
    return as_json_values(scores | ({"warnings": doubts} if doubts else {}))
