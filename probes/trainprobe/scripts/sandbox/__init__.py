"""Running a script in this process, as a coroutine that leaves no trace."""
