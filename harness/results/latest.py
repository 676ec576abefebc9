from harness.results.current import current as latest

__all__ = ["latest"]
