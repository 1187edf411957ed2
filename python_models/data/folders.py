"""Recognises which dataset a folder holds. A reader is only ever given a folder that this has named."""

import re
from pathlib import Path
from typing import NamedTuple

from ..core.errors import InputError
from ..core.text import normalize_value
from .io.files import find_files
from .io.question_tables import COLUMNS, KINDS, Kind, read_questions
from .io.tables import find_header, split_line
from .io.text import read_text, text_start
from .io.triples import ENDINGS, find_shared_graph, is_triples_file

TABLE = "table"  # the user's own questions
TRIPLES = "triples"  # questions about knowledge graphs, the user's own or MetaQA's
MSVD = "msvd-qa/msrvtt-qa"
NEXT_QA = "next-qa"
SVQA = "svqa"
BUILT_IN: dict[Kind, str] = {"graph": "shapes", "image": "shapes", "video": "gestures"}
TGIF_FILES = r"\w+_(action|transition|count|frameqa)_question\.[ct]sv|tgif.*_questions\.pt"
_MODELS: dict[Kind, str] = {
    "graph": "soft-paths",
    "image": "lognet, mac or updn",
    "video": "hcrn or cliprn-mac",
}
_SPLIT = r"(train|val|valid|validation|dev|test)"
_NEXT_QA_TYPES = ("CW", "CH", "TN", "TC", "TP", "DB", "DC", "DL", "DO")


class Layout(NamedTuple):
    """The names of a benchmark's files."""

    kind: Kind
    dataset: str
    files: str  # the pattern of the names that tell it apart
    example: str


_LAYOUTS = (
    Layout("graph", "clevr", r"CLEVR_\w+_questions\.json", "CLEVR_train_questions.json"),
    Layout("graph", "cog", r"cog_\w+\.json", "cog_0.json"),
    Layout("graph", "gqa", r"\w+_sceneGraphs\.json", "train_sceneGraphs.json"),
    Layout("graph", TRIPLES, r"qa_(train|dev|test)\.txt", "1-hop/vanilla/qa_train.txt"),
    Layout("graph", "ai2d", r".+\.png\.json", "questions/0.png.json"),
    Layout(
        "image",
        "clevr",
        r"CLEVR_(train|val|test)[AB]?_questions\.json|CLEVR-Humans-\w+\.json|.*clevr.*_questions\.pt",
        "CLEVR_train_questions.json",
    ),
    Layout(
        "image",
        "gqa",
        r"\w+_(balanced|all)_questions\.json|.*gqa.*_questions\.pt",
        "train_balanced_questions.json",
    ),
    Layout(
        "image",
        "vqa",
        r"v2_OpenEnded_mscoco_.+_questions\.json|(?!svqa|tvqa).*vqa.*_questions\.pt",
        "v2_OpenEnded_*_questions.json",
    ),
    Layout("video", "tgif-qa", TGIF_FILES, "Train_action_question.csv"),
    Layout("video", "tvqa", r"tvqa_(train|val|test\w*)\.jsonl|tvqa.*_questions\.pt", "tvqa_train.jsonl"),
    Layout("video", SVQA, r"\w+_svqa_ids\.txt|svqa.*_questions\.pt", "train_svqa_ids.txt"),
    Layout("video", MSVD, r"(?!tgif|tvqa|svqa|.*(clevr|gqa)).+_questions\.pt", "train_qa.json"),
)


def numbered_table(start: str) -> str | None:
    """The benchmark of a table, given its start, if it numbers its videos as HQGA's and NExT-QA's do."""
    header = find_header(start, ["video", "video_id", "question"])
    column = next((name for name in ("video", "video_id") if header.has(name, "question")), None)
    rows = [line for line in start.split("\n")[header.line + 1 :] if re.search(r"\w", line)]
    if column is None or not rows:
        return None
    first = dict(zip(header.names, split_line(rows[0], header.separator), strict=False))
    if not normalize_value(first.get(column, "")).isdecimal():
        return None
    if header.has("a0") or first.get("type", "").strip() in _NEXT_QA_TYPES:
        return NEXT_QA
    return MSVD if column == "video" else None


def is_svqa(start: str) -> bool:
    """Whether a JSON file that starts so lists SVQA's records, which alone call the answer `ans`."""
    return start.lstrip().startswith("[") and bool(re.search(r'"ans"\s*:', start))


def _own_table_kinds(path: Path) -> list[Kind]:
    start = text_start(path)
    if ".jsonl" in path.name.lower():
        return [kind for kind in KINDS if re.search(rf'(?i)"\s*{kind}\s*"\s*:\s*"', start)]
    header = find_header(start, COLUMNS)
    return [] if numbered_table(start) else [kind for kind in KINDS if header.has(kind)]


def _video_dataset_by_content(path: Path) -> str | None:
    """Several datasets name their files after the splits alone, so only the content tells them apart."""
    start = text_start(path)
    if ".json" not in path.name.lower():
        return numbered_table(start)
    if is_svqa(start):
        return SVQA
    return MSVD if re.match(rf"{_SPLIT}_qa\.", path.name.lower()) else None


def _own_tables(folder: Path) -> list[Path]:
    return find_files(folder, rf"{_SPLIT}\.(csv|tsv|jsonl)", depth=0)


def _is_about_triples(table: Path) -> bool:
    """Whether its rows name files of triples, or name nothing and lie beside one."""
    if not (kinds := _own_table_kinds(table)):
        return bool(find_shared_graph(table.parent))
    if kinds != ["graph"] or not re.search(ENDINGS, read_text(table), re.IGNORECASE):
        return False
    return any(map(is_triples_file, {row.path for row in read_questions(table) if row.path}))


def _datasets(folder: Path, kind: Kind) -> list[str]:
    if kind == "graph" and any(map(_is_about_triples, _own_tables(folder))):
        return [TRIPLES]
    if any(kind in _own_table_kinds(path) for path in _own_tables(folder)):
        return [TABLE]
    found = {
        layout.dataset for layout in _LAYOUTS if layout.kind == kind and find_files(folder, layout.files)
    }
    if kind == "video":
        paths = find_files(folder, rf"(\w+_)?{_SPLIT}(_\w+)?\.json|{_SPLIT}\.csv")
        found.update(filter(None, map(_video_dataset_by_content, paths)))
    return sorted(found)


def _unrecognized(folder: Path, kind: Kind) -> InputError:
    for other in KINDS:
        if _datasets(folder, other):
            return InputError(
                f"{folder} has questions about {other}s, for {_MODELS[other]}, but no {kind} dataset's files"
            )
    if tables := _own_tables(folder):
        read_questions(tables[0])  # which may say what else is wrong with it
        return InputError(f"{tables[0]}: the header has no column {kind}, for the path of each row's {kind}")
    examples = ", ".join(layout.example for layout in _LAYOUTS if layout.kind == kind)
    return InputError(
        f"{folder} has no train.csv with the columns question, answer and {kind}, "
        f"and no dataset's files, such as {examples}"
    )


def recognize(folder: Path | None, kind: Kind) -> str:
    """The name of the folder's dataset about graphs, images or videos. Without a folder, the built-in one."""
    if folder is None:
        return BUILT_IN[kind]
    found = _datasets(folder, kind)
    if len(found) > 1:
        raise InputError(f"{folder} holds {' and '.join(found)}; name the folder of one")
    if not found:
        raise _unrecognized(folder, kind)
    return found[0]


def require_dataset(trained_on: str, found: str, folder: Path | None) -> None:
    """An authors' checkpoint may not name its dataset, and then takes any."""
    if trained_on and found != trained_on:
        given = f"{folder} holds {found}" if folder else "no --data was given"
        own = {TABLE: "a table of your own", TRIPLES: "a graph of triples"}.get(trained_on, trained_on)
        raise InputError(f"the model was trained on {own}, but {given}")
