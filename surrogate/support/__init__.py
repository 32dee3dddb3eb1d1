"""Errors, files, caches, devices and processes."""
