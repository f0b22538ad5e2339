"""Detectors: functions that find something in a text, such as a card number, and say where it stands.

A detector decides nothing. The guards in the package above choose whether to mask, redact or block what it finds.
"""
