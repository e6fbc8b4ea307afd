"""What PicoDet and PP-YOLOE share: a point for each cell, assigners, losses and decoding."""
