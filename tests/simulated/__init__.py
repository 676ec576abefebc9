"""The NVIDIA backend's own code, on simulated cards. No vendor on the host side can name it, so no result comes of it."""
