"""The model file, and the system, domain and task that it describes."""
