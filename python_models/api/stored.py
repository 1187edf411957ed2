"""Opens a run, a shipped model or an authors' checkpoint."""

from pathlib import Path

from ..core.errors import InputError
from ..core.family import Family, Trained
from ..training.migrations import migrated
from ..training.run import Run, RunConfig, require_finite_weights
from . import authors_checkpoints
from .families import FAMILIES, Model, build, find_family

SHIPPED = Path(__file__).with_name("pretrained")


def find_run(name: str) -> Run:
    """A run's folder, or the name of a shipped model."""
    shipped = sorted(path.parent.name for path in SHIPPED.glob("*/config.json"))
    if (run := Run(Path(name))).config.exists():
        return run
    if name in shipped:
        return Run(SHIPPED / name)
    raise InputError(f"{name} is neither a run's folder nor a shipped model ({', '.join(shipped)})")


def _clevr_forms() -> list[str]:
    return Run(SHIPPED / "soft-paths-clevr").read_config().details["experience"]["forms"]


def read_record(run: Run) -> RunConfig:
    """In today's format, whichever release wrote it."""
    return migrated(run.read_config(), _clevr_forms)


def _family_of(record: RunConfig, name: str | Path, model: Model | None) -> Family:
    """A run never chooses which file's code runs, so a model of the user's must be named again."""
    own = None if model is None else find_family(model)
    if own and own.name == record.model:
        return own
    if record.model not in FAMILIES:
        raise InputError(
            f"{name} holds the model {record.model!r}, which is not the zoo's; name its file with --model"
        )
    return FAMILIES[record.model]


def load_trained(name: str | Path, data: Path | None = None, model: Model | None = None) -> Trained:
    """An authors' checkpoint may have its vocabulary in `data`."""
    if Path(name).is_file():
        trained = authors_checkpoints.load(Path(name), data)
        require_finite_weights(trained.model.state_dict(), Path(name))
        trained.files = Path(name), *Path(name).parent.glob("*vocab*.json")
    else:
        run = find_run(str(name))
        record = read_record(run)
        trained = build(_family_of(record, name, model), record)
        run.load_weights(record, trained.model)
        trained.files = run.files
    trained.model.eval()
    return trained
