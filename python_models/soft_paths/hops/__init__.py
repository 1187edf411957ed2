"""`form=hops`: a few hops in one's own graphs, in any word order."""
