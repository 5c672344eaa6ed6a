"""The training engine that every probe uses. Importing its modules imports torch."""
