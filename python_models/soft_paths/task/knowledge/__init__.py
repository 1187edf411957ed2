"""`form=hops` on a knowledge graph: its batches, answers, scores and drawing."""
