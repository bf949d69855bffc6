"""Covariates and measurements: their normal scores, their blending and the way back."""
