"""One's own knowledge graph: files of triples, and questions that name their topics."""
