"""The profiling files of Texas Instruments' OpenCL runtime for C66x DSPs."""
