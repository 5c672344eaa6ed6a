"""Measurements on tensors: timing, memory, gradient moments, activations and curvature."""
