"""Native code from the scalar graph, through LLVM."""
