"""What a model is shown of a long transcript and of many tools. The transcript itself always stays whole.

`shaping.shape` is called before each request. It decides what to leave out, records that in the journal, and applies
it to the scope's `View`. The model gets back what was left out with two built-in tools: see `builtin_tools`.

The wording of the notes, prompts and tool descriptions in this package is part of recorded requests. A change to it
breaks the replay of runs that users have exported.
"""
