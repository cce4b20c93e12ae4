"""One run: its lock, state, publishing and report; and the schedule that starts runs."""
