"""The model zoo: models on `vrkernels.nn`, their data readers, training and `vrzoo`."""
