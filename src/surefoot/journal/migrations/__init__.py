"""The journal's tables, as the steps that build each format from the one before. docs/journal.md describes them."""
