"""The project file, as typed models."""
