"""Looking inside kernels: the rewriter, the tools, and their way into the profiled program."""
