"""What keeps one person out of the output: a screen, a parameter draw and a gate."""
