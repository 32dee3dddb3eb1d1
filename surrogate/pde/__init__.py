"""Evolution equations in one space dimension, solved by physics-informed networks."""
