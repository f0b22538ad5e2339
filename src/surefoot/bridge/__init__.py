"""The bridge between sync and async code: threads for sync functions, and event loops for sync callers."""
