"""Trained flow maps: their steps and their files, without the training."""
