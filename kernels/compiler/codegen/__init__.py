"""OpenCL C for each task, with every shape a constant, and the kernels that run them."""
