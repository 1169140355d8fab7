"""Emitting, finding, explaining and erasing events."""
