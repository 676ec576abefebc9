"""From a stack to pinned wheels and a recipe, and the cache that they live in."""
