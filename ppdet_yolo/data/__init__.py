"""Data sets, images and the reader. Nothing here imports Paddle."""

from ppdet_yolo.errors import require

require("cv2")
