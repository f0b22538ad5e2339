"""The code that speaks to providers: one module for each wire protocol, and what they share.

`backends.open_backend` picks the code for a model. `protocol` builds requests, `remote` sends them, and `reader`
collects the replies.
"""
