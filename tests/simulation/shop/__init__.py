"""The application under test. It runs in processes of its own, and uses only the public API."""
