"""The run file, and the record of what was done."""
