"""Small datasets in the official layouts, written afresh for each test."""

import itertools
import json
import pickle
from pathlib import Path

import av
import h5py
import numpy as np
import pytest

from python_models.data.graph import shapes

SHARED = Path(__file__).parents[3] / "shared"
needs_samples = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the sample files in ../shared")
ACTIONS = ["jump", "spin around", "wave", "bow", "clap hands"]
COG_SCENE = {
    "epochs": 2,
    "objects": [
        {"color": "red", "shape": "circle", "location": [0.2, 0.3], "epochs": 0, "is_distractor": False},
        {"color": "blue", "shape": "square", "location": [0.8, 0.7], "epochs": [0, 1], "is_distractor": True},
    ],
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, bytes | str):
        content = json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_lines(path, records):
    return write(path, "\n".join(map(json.dumps, records)))


def write_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, array in datasets.items():
            file[name] = array
    return path


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def clevr(folder, scenes=12):
    functions = {"query attribute": "query_color", "count": "count", "exist": "exist"}
    for split in ("train", "val"):
        records, questions = [], []
        for index, (scene, asked) in enumerate(itertools.islice(shapes.generate(split), scenes)):
            objects = [
                {
                    **dict(v.split("=") for v in n.values),
                    "material": "metal",
                    "pixel_coords": [*n.position, 9],
                }
                for n in scene.nodes
            ]
            relationships = {
                name: [[j for i, j, r in scene.relations if (i, r) == (k, name)] for k in range(len(objects))]
                for name in ("left", "right", "front", "behind")
            }
            records.append({"image_index": index, "objects": objects, "relationships": relationships})
            questions += [
                {
                    "image_index": index,
                    "question": q.text,
                    "answer": q.answer,
                    "program": [{"function": functions[q.group]}],
                }
                for q in asked
            ]
        write(folder / f"CLEVR_{split}_scenes.json", {"scenes": records})
        write(folder / f"CLEVR_{split}_questions.json", {"questions": questions})
    return folder


def tgif_table(task, rows=30):
    options = ["a1", "a2", "a3", "a4", "a5"] if task in ("action", "transition") else []
    lines = [["gif_name", "question", *options, "answer", "vid_id", "key"]]
    for key in range(rows):
        answer = {"count": key % 4 * 2, "frameqa": ACTIONS[key % 5].split()[0]}.get(task, key % 5)
        question = f"What does the man do {key % 3 + 2} times ?"
        lines.append([f"gif{key}", question, *ACTIONS[: len(options)], answer, f"Q{key}", key])
    return "".join("\t".join(map(str, line)) + "\r\n" for line in lines)


def video_features(folder, ids, clips=4, frames=4, channels=6):
    """Each file has its own order, and a video's features are its id plus noise."""
    for seed, (kind, name, shape) in enumerate(
        [
            ("appearance", "resnet_features", (clips, frames, channels)),
            ("motion", "resnext_features", (clips, channels)),
        ]
    ):
        order = np.random.default_rng(seed).permutation(ids)
        features = np.stack([key / 32 + 0.01 * noise(*shape, seed=key) for key in order]).astype(np.float32)
        write_hdf5(folder / f"x_{kind}_feat.h5", ids=order, **{name: features})
    return folder


def tgif(folder, task="action"):
    for part in ("Train", "Test"):
        write(folder / f"{part}_{task}_question.csv", tgif_table(task))
    return video_features(folder, range(30))


def tvqa(folder):
    record = {f"a{i}": action for i, action in enumerate(ACTIONS)} | {"q": "What did Ann do?", "ts": "1.5-4"}
    asked = [record | {"qid": i, "vid_name": f"clip{i % 3}", "answer_idx": i % 5} for i in range(9)]
    for split in ("train", "val"):
        write_lines(folder / f"tvqa_{split}.jsonl", asked)
    for clip in range(3):
        cues = [
            f"{i + 1}\n00:00:0{i},000 --> 00:00:0{i},900\n(Ann:) I {ACTIONS[i]}.\n" for i in range(clip + 2)
        ]
        write(folder / "subtitles" / f"clip{clip}.srt", "\n".join(cues))
    write_hdf5(folder / "tvqa_imagenet_pool5_hq.h5", **{f"clip{i}": noise(20 + i, 6) for i in range(3)})
    return folder


def numbered(*tokens):
    return {token: index for index, token in enumerate(tokens)}


def authors_questions(folder, name, **fields):
    """Two questions as the authors pickle them, with their vocabulary."""
    words = numbered("<NULL>", "<UNK>", "what", "is", "it", "cat", "dog")
    tables = {"question_token_to_idx": words, "question_answer_token_to_idx": words}
    write(folder / "x_vocab.json", tables | {"answer_token_to_idx": numbered("<UNK>", "cat", "dog")})
    questions = {"questions": np.array([[2, 3, 4], [2, 4, 0]], np.int32), "questions_len": np.array([3, 2])}
    return write(
        folder / name, pickle.dumps(questions | {"answers": [1, 2], "glove": None} | fields, protocol=3)
    )


def gqa(folder):
    def thing(name, x, color, relations=()):
        return {
            "name": name,
            "x": x,
            "y": 0,
            "w": 50,
            "h": 100,
            "attributes": [color],
            "relations": relations,
        }

    graphs, questions = {}, {}
    for i, (cat, dog) in enumerate(itertools.permutations(("red", "blue", "white"), 2)):
        objects = {"1": thing("cat", 0, cat, [{"name": "near", "object": "2"}]), "2": thing("dog", 50, dog)}
        graphs[f"n{i}"] = {"width": 100, "height": 100, "objects": objects}
        for key, (name, color) in {"1": ("cat", cat), "2": ("dog", dog)}.items():
            questions[f"0{i}{key}"] = {
                **{"question": f"Well, what color is the {name}?", "imageId": f"n{i}", "answer": color},
                **{
                    "types": {"structural": "query", "semantic": "attr"},
                    "annotations": {"question": {"5": key}},
                },
            }
    for split in ("train", "val"):
        write(folder / f"{split}_sceneGraphs.json", graphs)
        write(folder / f"{split}_balanced_questions.json", questions)
    boxes = np.array([[[0, 0, 50, 100], [50, 0, 100, 100], [0, 0, 0, 0]]] * 6, np.float32)
    write_hdf5(folder / "gqa_objects.h5", features=noise(6, 3, 5), bboxes=boxes)
    places = {key: {"index": i, "width": 100, "height": 100, "objectsNum": 2} for i, key in enumerate(graphs)}
    write(folder / "gqa_objects_merged_info.json", places)
    return folder


def vqa(folder, split="train2014", rephrased=False):
    texts = ["Is it a cat?", "Is this a cat?", "Is the animal on the left side a cat?", "A cat?"]
    questions = [
        {"question_id": 1000 * image + i, "image_id": image, "question": text}
        | ({"rephrasing_of": 1000 * image} if i and rephrased else {})
        for image in (7, 8)
        for i, text in enumerate(texts)
    ]
    votes = [{"answer": answer} for answer in ["yes"] * 8 + ["no"] * 2]
    notes = [{"question_id": q["question_id"], "answer_type": "yes/no", "answers": votes} for q in questions]
    write(folder / f"v2_OpenEnded_mscoco_{split}_questions.json", {"questions": questions})
    write(folder / f"v2_mscoco_{split}_annotations.json", {"annotations": notes})
    for image in (7, 8):
        boxes = np.array([[0, 0, 20, 10]] * image, np.float32)
        np.savez(
            folder / f"COCO_x_{image:012}.jpg.npz", x=noise(5, image), bbox=boxes, image_w=40, image_h=40
        )
    return folder


def video(path, frames=12):
    """Frame n is a flat gray of 20 n."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 10, width=32, height=32)
        for number in range(frames):
            picture = np.full((32, 32, 3), 20 * number, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    return path
