"""`form=hops`: a few hops in one's own graphs, in any word order.

One `Planner` reads the question, and one `walk` follows its plan. `model.py` joins them to the heads for
graphs whose nodes have attributes, and `knowledge.py` to those for a graph of triples.
"""
