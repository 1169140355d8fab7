"""The API and the pages: parse, call one operation, render."""
