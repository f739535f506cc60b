"""A verdict for other programs: a drain reason, a JUnit report and a Prometheus textfile.

Each module has `render`, for a diagnosis, and `render_error`, for a check that ended without one.
"""
