"""Makes GAP's priors: a grounder scores an image's regions for each phrase that refers to something."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from tqdm import tqdm

from ..core import processes
from ..core.errors import InputError
from ..core.trees import Span, Tree
from ..data.folders import TABLE
from ..data.image import datasets
from ..data.image.priors import Grounding, PriorRecord
from ..data.image.questions import ImageQuestion
from ..data.image.regions import Regions, by_image_id
from ..data.io.files import read_json_lines
from ..data.io.media import IMAGE_ENDINGS, find_media, read_image
from .images import Grounder
from .tables import load_images

Asked = tuple[ImageQuestion, list[Span]]  # with the phrases to ground
# A parser takes these for noun phrases, and a grounder would find something for each.
_NAMES_NOTHING = {
    *("there", "here", "this", "that", "these", "those", "what", "which", "who", "whom", "whose", "where"),
    *("when", "why", "how", "many", "much", "it", "its", "itself", "they", "them", "their", "i", "me", "we"),
    *("us", "you", "he", "him", "his", "she", "her", "a", "an", "the", "one", "ones", "any", "some", "all"),
    *("both", "each", "either", "other", "others", "another", "else", "anything", "something", "everything"),
    *("nothing", "of", "'s"),
}


def referring_spans(question: ImageQuestion, tree: Tree) -> list[Span]:
    """The noun phrases that say what to look for, as "the red ball" does and "this one" does not."""
    naming = [word not in _NAMES_NOTHING and any(map(str.isalnum, word)) for word in question.words]
    return [span for span in tree.expressions if any(naming[slice(*span)])]


def _finished(work: Path) -> set[str]:
    """The ids of the questions that are done. A last line that an interruption cut short is dropped."""
    with work.open("ab+") as file:
        file.seek(0)
        size = file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
    return {str(record.id) for _, record in read_json_lines(work, PriorRecord)} if size else set()


def _pictures(
    images: Path, folder: Path, split: str, questions: Sequence[ImageQuestion]
) -> Mapping[str, Path]:
    if datasets.recognize(folder) == TABLE:
        return {question.image: folder / question.image for question in questions}
    pictures = by_image_id(find_media(images, IMAGE_ENDINGS).items(), split)
    for question in questions:
        if question.image not in pictures:
            raise InputError(f"{images} has no picture of image {question.image}")
    return pictures


def _records(
    grounder: Grounder, picture: Path, regions: Regions, asked: Sequence[Asked]
) -> list[PriorRecord]:
    texts = {
        (question.id, span): " ".join(question.words[slice(*span)])
        for question, spans in asked
        for span in spans
    }
    scores = {}
    if phrases := sorted(set(texts.values())):
        found = grounder(read_image(picture), phrases, regions.boxes[: regions.real])
        for phrase, row in zip(phrases, found, strict=True):
            scores[phrase] = [float(f"{score:.3g}") for score in row]
    return [
        PriorRecord(question.id, [Grounding(span, scores[texts[question.id, span]]) for span in spans])
        for question, spans in asked
    ]


def make_priors(images: Path, folder: Path, split: str, parser: str, grounder_name: str) -> tuple[Path, int]:
    """Returns the new file, and its number of questions. Called again, it resumes."""
    out = folder / f"{split}_priors.jsonl"
    if out.exists():
        raise InputError(f"{out} exists; move it away to make another")
    data = load_images(folder, split, parser=parser)
    pictures = _pictures(images, folder, split, data.questions)
    work = out.with_suffix(".partial")
    finished = _finished(work)
    waiting = defaultdict(list)
    for question, tree in zip(data.questions, data.trees or (), strict=True):
        if question.id not in finished:
            waiting[question.image].append((question, referring_spans(question, tree)))

    grounder = Grounder(grounder_name, processes.join())
    with work.open("ab") as file:
        for image, asked in tqdm(waiting.items(), "grounding", unit=" images"):
            records = _records(grounder, pictures[image], data.regions(image), asked)
            file.write(msgspec.json.Encoder().encode_lines(records))
            file.flush()
    work.replace(out)
    return out, len(data.questions)
