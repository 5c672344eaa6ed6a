"""Instruments: timing, memory, gradient moments, activations and curvature."""
