"""The four methods of "Taylor-Model Physics-Informed Neural Networks for Ordinary Differential Equations"."""
