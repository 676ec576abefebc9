"""What runs inside a cell. It imports nothing else from harness and supports Python 3.9 with torch 1.13."""
