"""Selecting, ordering, rewriting and summarising the rows of an event table."""
