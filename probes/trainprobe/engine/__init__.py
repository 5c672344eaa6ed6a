"""The one engine through which every probe trains. Importing its modules imports torch."""
