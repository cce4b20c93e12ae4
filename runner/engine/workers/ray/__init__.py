"""Workers as Ray tasks and actors."""
