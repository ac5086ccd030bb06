"""Deterministic mesh rendering. Only `opengl` imports pyrender, and only `pathtracer` imports Mitsuba."""
