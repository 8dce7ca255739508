"""From points to a survey: blocks, rows, gaps, crowns, change, an audit and a report.

Places and steps on the ground are complex numbers, east + north * 1j, in true metres (see `plane`).
"""
