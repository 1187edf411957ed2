"""Files, tables, HDF5, pickles, media and the cache. Nothing here knows a dataset."""
