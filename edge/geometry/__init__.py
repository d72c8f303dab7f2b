"""Converts pixels to directions and millimeters. Only points are undistorted, never whole frames."""
