"""What a run that starts from another's weights keeps of it."""

from collections.abc import Sequence

import msgspec

from ...training.task import Labels
from ..hops.guide import Hops
from ..model import SoftPathModel
from ..schema import OTHER, Schema
from ..steps.guide import WordSteps


def _union(own: Sequence[str], earlier: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*own, *earlier]))


def joined_schema(own: Schema, earlier: Schema) -> Schema:
    """`own`, with the earlier words, answers, values and relations too."""
    attributes = {
        name: _union(own.attributes.get(name, ()), earlier.attributes.get(name, ()))
        for name in _union(list(own.attributes), list(earlier.attributes))
        if name in own.attributes or name not in own.labels
    }
    synonyms = {word: usual for word, usual in earlier.synonyms.items() if word not in own.words}
    return msgspec.structs.replace(
        own,
        words=_union(own.words, earlier.words),
        synonyms=synonyms | own.synonyms,
        attributes=attributes,
        relations=_union(own.relations, [name for name in earlier.relations if name != OTHER]),
        answers=_union(own.answers, earlier.answers),
        labels=_union(own.labels, list(attributes)) if own.labels else [],
    )


def _rows(layer: str, names: Sequence[str]) -> Labels:
    return {f"{layer}.weight": {0: names}, f"{layer}.bias": {0: names}}


def _choices(gates: dict[str, list[str]]) -> list[str]:
    return [f"{name}: {choice}" for name, choices in gates.items() for choice in choices]


def weight_labels(model: SoftPathModel) -> Labels:
    """The name of each index, for the weights' axes that depend on the data."""
    schema = model.schema
    words = schema.words
    if not model.config.follows_paths:
        found: Labels = {"baseline.reader.embedding.weight": {0: words}}
        found["baseline.node.weight"] = {1: model.baseline.builder.node_names}
        found["baseline.option.weight"] = {1: schema.values}
        found |= _rows("baseline.mlp.2", schema.answers) if model.baseline.option is None else {}
    else:
        nodes = model.builder.node_names
        edges = model.builder.edge_names
        gates = model.heads.gates
        kinds = model.guide.kind_names if isinstance(model.guide, Hops) else edges
        found = {
            "guide.reader.embedding.weight": {0: words},
            "guide.reader.kinds.weight": {0: ["<plain>", *schema.labels]},
            "guide.meanings.weight": {0: words},
            "guide.operations.weight": {0: words},
            "guide.relations.weight": {0: words, 1: kinds},
            "guide.filters.table.weight": {0: words, 1: nodes},
            "guide.to_kinds.weight": {0: kinds},
            "traveler.node.weight": {1: nodes},
            "traveler.key.weight": {1: nodes},
            "traveler.source": {1: nodes},
            "traveler.target": {1: nodes},
            "traveler.walk.edge_weight": {2: edges},
        }
        for readout in ("learned", "other", "choice.readout"):
            found[f"heads.{readout}.embed.weight"] = {1: nodes[: model.heads.features]}
        found |= _rows("heads.gate.2", _choices(gates))
        if isinstance(model.guide, WordSteps):
            found |= _rows("guide.to_votes", _choices(model.guide.voted_gates))
        found |= _rows("heads.learned.mlp.2", model.answers)
        found |= _rows("heads.other.mlp.2", schema.other_answers)
        found |= _rows("heads.condition.named_value", schema.values)
        found |= _rows("guide.to_attributes", schema.labels)
        found |= _rows("perception.to_values", schema.values)
        found |= _rows("perception.to_relations", schema.relations)
    present = model.state_dict()
    return {key: axes for key, axes in found.items() if key in present}
