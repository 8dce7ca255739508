"""One function per job, composing the library. These are the public API."""
