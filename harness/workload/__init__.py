"""What runs inside a cell. It imports nothing else from harness and supports Python 3.9 with torch 1.13.

What a cell without torch needs also runs on Python 3.8, the last that TensorFlow 2.4 supports.
"""
