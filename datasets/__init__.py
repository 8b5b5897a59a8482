"""Recipes, sampling, noise, the store, its generation and its readers."""
