"""Frames: from arrays, tensor files, pictures, video and cameras. A board can read them all."""
