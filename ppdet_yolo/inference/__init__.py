"""`Detector`, what it runs on, and what it returns. An export runs here without Paddle."""
