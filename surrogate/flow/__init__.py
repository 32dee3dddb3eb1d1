"""The flow map interface, in JAX and in native code."""
