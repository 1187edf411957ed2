"""What a run that starts from another's weights keeps of it."""

from collections.abc import Sequence

import msgspec

from ...core.family import AxisNames, labelled_rows
from ..heads import gate_names
from ..model import SoftPathModel
from ..schema import OTHER, Schema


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
        usual_nodes=max(own.usual_nodes, earlier.usual_nodes),
    )


def weight_labels(model: SoftPathModel) -> AxisNames:
    """The name of each index, for the weights' axes that depend on the data."""
    schema = model.schema
    words = schema.words
    if not model.config.follows_paths:
        found: AxisNames = {"baseline.reader.embedding.weight": {0: words}}
        found["baseline.node.weight"] = {1: model.baseline.builder.node_names}
        found["baseline.option.weight"] = {1: schema.values}
        found |= labelled_rows("baseline.mlp.2", schema.answers) if model.baseline.option is None else {}
    else:
        nodes = model.builder.node_names
        found = {"guide.reader.embedding.weight": {0: words}, **model.guide_labels()}
        for readout in ("learned", "other", "choice.readout"):
            found[f"heads.{readout}.embed.weight"] = {1: nodes[: model.heads.features]}
        found |= labelled_rows("heads.gate.2", gate_names(model.heads.gates))
        found |= labelled_rows("heads.learned.mlp.2", model.answers)
        found |= labelled_rows("heads.other.mlp.2", schema.other_answers)
        found |= labelled_rows("heads.condition.named_value", schema.values)
        found |= labelled_rows("perception.to_values", schema.values)
        found |= labelled_rows("perception.to_relations", schema.relations)
    present = model.state_dict()
    return {key: axes for key, axes in found.items() if key in present}
