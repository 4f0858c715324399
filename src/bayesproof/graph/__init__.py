"""All that touches the internals of PyMC, PyTensor and nutpie."""
