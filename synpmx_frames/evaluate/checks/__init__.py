"""The measurement behind each row of the scorecard, by section."""
