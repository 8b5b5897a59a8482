"""Phantom shapes, their label images and their gmsh meshes."""
