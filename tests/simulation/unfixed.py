"""Rows of the simulation's tables that run into a known fault of Surefoot's. CI leaves out these, and no others."""

UNFIXED = {}
