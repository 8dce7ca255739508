"""Comparing a survey with an earlier one."""
